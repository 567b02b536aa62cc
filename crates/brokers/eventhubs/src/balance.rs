//! Which partitions a replica should give up and take.
//!
//! Pillion's replicas know of each other, work out the same shares, and give up what is over theirs, so none takes a
//! partition unasked. daprd does, and gives up nothing: so no partition is kept free for it, and what it has over its
//! share is taken from it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Standing {
    /// The partitions of each of Pillion's live replicas, also of one that has none.
    pub members: BTreeMap<String, Vec<u32>>,
    /// The partitions of every other live owner.
    pub strangers: BTreeMap<String, Vec<u32>>,
    pub free: Vec<u32>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Moves {
    pub keep: Vec<u32>,
    pub give_up: Vec<u32>,
    pub take: Vec<u32>,
    /// Another replica has yet to give up what is due to us.
    pub waits: bool,
}

impl Standing {
    pub fn moves(&self, us: &str) -> Moves {
        let everyone = || self.members.iter().chain(&self.strangers);
        let total = everyone().map(|(_, held)| held.len()).sum::<usize>() + self.free.len();
        let fair = shares(everyone(), total);
        let (mut spare, mut left_to_strangers) = (Vec::new(), 0);
        for (id, held) in &self.strangers {
            let (due, over) = held.split_at(held.len().min(fair[id.as_str()]));
            left_to_strangers += due.len();
            spare.extend(over);
        }

        // The members fill their shares in turn from one pool, so that two do not reach for the same partition.
        let ours = shares(self.members.iter(), total - left_to_strangers);
        let mut pool = self.free.iter().copied().chain(spare);
        for (id, held) in &self.members {
            let share = ours[id.as_str()];
            let take = Vec::from_iter(pool.by_ref().take(share.saturating_sub(held.len())));
            if id == us {
                let (keep, give_up) = held.split_at(held.len().min(share));
                return Moves {
                    waits: keep.len() + take.len() < share,
                    keep: keep.into(),
                    give_up: give_up.into(),
                    take,
                };
            }
        }
        Moves::default()
    }
}

/// Equal shares. What is left over goes to those that have most already, so that the least moves.
fn shares<'a>(owners: impl Iterator<Item = (&'a String, &'a Vec<u32>)>, total: usize) -> BTreeMap<&'a str, usize> {
    let mut owners = Vec::from_iter(owners);
    owners.sort_by_key(|(id, held)| (Reverse(held.len()), *id));
    let share = |rank: usize| total / owners.len() + usize::from(rank < total % owners.len());
    owners.iter().enumerate().map(|(rank, (id, _))| (id.as_str(), share(rank))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(owners: &[Option<usize>], members: usize) -> Standing {
        let mut standing = Standing::default();
        standing.members.extend((0..members).map(|id| (id.to_string(), Vec::new())));
        for (partition, owner) in (0..).zip(owners) {
            match owner {
                None => standing.free.push(partition),
                Some(id) if *id < members => standing.members.entry(id.to_string()).or_default().push(partition),
                Some(id) => standing.strangers.entry(id.to_string()).or_default().push(partition),
            }
        }
        standing
    }

    #[test]
    fn any_start_settles_with_even_shares_and_nothing_taken_from_a_member() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (partitions, members, strangers) = (random.usize(1..12), random.usize(1..6), random.usize(0..3));
            let owner = |_| Some(random.usize(..=members + strangers)).filter(|id| *id < members + strangers);
            let mut owners = Vec::from_iter((0..partitions).map(owner));
            for us in (0..members).cycle().take(6 * members) {
                let moves = standing(&owners, members).moves(&us.to_string());
                moves.give_up.iter().for_each(|partition| owners[*partition as usize] = None);
                for partition in moves.take {
                    let before = owners[partition as usize].replace(us);
                    assert!(before.is_none_or(|id| id >= members));
                }
            }
            let end = standing(&owners, members);
            assert!(end.free.is_empty(), "{end:?}");
            let least = end.members.values().map(Vec::len).min().unwrap();
            assert!(end.members.values().chain(end.strangers.values()).all(|held| held.len() <= least + 1), "{end:?}");
            for (id, held) in &end.members {
                assert_eq!(end.moves(id), Moves { keep: held.clone(), ..Moves::default() }, "{end:?}");
            }
        }
    }
}
