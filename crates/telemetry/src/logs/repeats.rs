//! Keeps a flood from one call site out of the log, without hiding what else that site has to say.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;

const BURST: u32 = 100;
/// The burst for lines that say nothing new.
const SAME_BURST: u32 = 3;
/// After a burst, one line in this time.
const PAUSE: Duration = Duration::from_secs(10);
/// Lines that a site remembers. Call sites are fixed at compile time, so this bounds memory.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Repeats(HashMap<Identifier, Site>);

impl Repeats {
    /// `None` if the line is to be left out; otherwise how many were, since the site's last line.
    pub fn admit<'a>(&mut self, site: Identifier, texts: impl Iterator<Item = &'a str>, now: Instant) -> Option<u64> {
        self.0.entry(site).or_default().admit(texts, now)
    }
}

/// Each kind of line has an allowance of its own, so a flood of one cannot spend another's.
#[derive(Default)]
struct Site {
    written: HashSet<u64>,
    repeated: Allowance,
    /// Lines that differ from an earlier one only in words with digits, such as message ids.
    renumbered: Allowance,
    novel: Allowance,
    suppressed: u64,
}

impl Site {
    fn admit<'a>(&mut self, texts: impl Iterator<Item = &'a str>, now: Instant) -> Option<u64> {
        let (mut exact, mut wording) = (DefaultHasher::new(), DefaultHasher::new());
        "exact".hash(&mut exact);
        for word in texts.flat_map(str::split_ascii_whitespace) {
            word.hash(&mut exact);
            if !word.bytes().any(|byte| byte.is_ascii_digit()) {
                word.hash(&mut wording);
            }
        }
        let (exact, wording) = (exact.finish(), wording.finish());
        let (allowance, burst) = if self.written.contains(&exact) {
            (&mut self.repeated, SAME_BURST)
        } else if self.written.contains(&wording) {
            (&mut self.renumbered, BURST)
        } else {
            (&mut self.novel, BURST)
        };
        if !allowance.spend(now, burst) {
            self.suppressed += 1;
            return None;
        }
        if self.written.len() >= REMEMBERED {
            self.written.clear();
        }
        self.written.extend([exact, wording]);
        Some(std::mem::take(&mut self.suppressed))
    }
}

#[derive(Default)]
struct Allowance {
    /// When the whole burst is available again.
    restored: Option<Instant>,
}

impl Allowance {
    fn spend(&mut self, now: Instant, burst: u32) -> bool {
        let restored = self.restored.unwrap_or(now).max(now) + PAUSE;
        let allowed = restored <= now + PAUSE * burst;
        if allowed {
            self.restored = Some(restored);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn say(site: &mut Site, text: &str, now: Instant) -> Option<u64> {
        site.admit([text].into_iter(), now)
    }

    #[test]
    fn a_flood_gives_a_burst_and_then_a_count() {
        let (mut site, now) = (Site::default(), Instant::now());
        assert_eq!((0..1000).filter_map(|_| say(&mut site, "down", now)).count(), 4);
        assert_eq!(say(&mut site, "down", now + PAUSE), Some(996));
        assert_eq!(say(&mut site, "down", now + PAUSE), None);
    }

    #[test]
    fn a_flood_hides_no_other_message() {
        let (mut site, now) = (Site::default(), Instant::now());
        assert!((0..1000).filter_map(|_| say(&mut site, "topic1 is down", now)).count() < 200);
        assert!(say(&mut site, "topic2 is down", now).is_some());
        assert!((0..1000).filter_map(|id| say(&mut site, &format!("job {id} failed"), now)).count() < 200);
        assert!(say(&mut site, "job 5 expired", now).is_some());
    }

    #[test]
    fn memory_is_bounded() {
        let (mut site, now) = (Site::default(), Instant::now());
        for n in 0..2000 {
            assert!(say(&mut site, &"x".repeat(n as usize), now + PAUSE * n).is_some());
        }
        assert!(site.written.len() <= REMEMBERED + 1);
    }
}
