//! What happened in a campaign, and the checker that judges it. Times are seconds on the wall clock.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::SystemTime;

use serde_json::Value;

/// How long after its answer a kill may still undo a call, whose key was not yet recorded as finished.
const UNRECORDED: f64 = 1.0;
/// The same without a key. A partition's position cannot pass an older job, and the longest takes 8 s.
const UNACKNOWLEDGED: f64 = 10.0;
/// How long after its fault a broker may still be delivering again what it had forgotten.
const AFTERMATH: f64 = 25.0;

#[derive(Clone, Debug)]
pub struct Call {
    pub job: u64,
    pub replica: u64,
    pub start: f64,
    /// When it answered, and whether with success.
    pub answer: Option<(f64, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    SidecarKilled(u64),
    AppKilled(u64),
    SidecarFrozen(u64),
    /// A restart, or cut connections.
    Broker,
}

#[derive(Clone, Default)]
pub struct History {
    /// For each acknowledged job, from its first publish to its acknowledgement.
    pub published: BTreeMap<u64, Range<f64>>,
    pub calls: Vec<Call>,
    /// Deploys, scale-in and frozen apps are not among these: they excuse nothing.
    pub blows: Vec<(Blow, Range<f64>)>,
    pub keyed: bool,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub lost: Vec<u64>,
    /// Calls for a job that had one already, unless the app had failed that.
    pub repeated: usize,
    /// Calls that repeat one which nothing had failed, cut short or frozen.
    pub wasted: Vec<(Call, Call)>,
    /// The longest from a sidecar's kill until one of its running jobs started again.
    pub recovery: Option<f64>,
}

pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Reads what the workers wrote, in order of starting.
pub fn read_calls(log: &str) -> Vec<Call> {
    let mut calls = HashMap::new();
    // The last line may be in mid-write.
    for event in log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let (id, time) = (event["call"].to_string(), event["time"].as_f64().unwrap());
        match (event["job"].as_u64(), event["replica"].as_u64()) {
            (Some(job), Some(replica)) => drop(calls.insert(id, Call { job, replica, start: time, answer: None })),
            _ => calls.get_mut(&id).unwrap().answer = Some((time, event["succeeded"] == true)),
        }
    }
    let mut calls: Vec<_> = calls.into_values().collect();
    calls.sort_by(|a, b| a.start.total_cmp(&b.start));
    calls
}

impl History {
    pub fn check(&self) -> Verdict {
        let mut by_job = HashMap::<u64, Vec<&Call>>::new();
        self.calls.iter().for_each(|call| by_job.entry(call.job).or_default().push(call));
        let is_handled =
            |call: &&Call| matches!(call.answer, Some((_, true))) && self.killed_in_mid_call(call).is_none();
        let lost =
            self.published.keys().filter(|job| !by_job.get(job).is_some_and(|calls| calls.iter().any(is_handled)));
        let mut verdict = Verdict { lost: lost.copied().collect(), ..Verdict::default() };
        for calls in by_job.values() {
            for (index, repeat) in calls.iter().enumerate().skip(1) {
                verdict.repeated += usize::from(!matches!(calls[index - 1].answer, Some((_, false))));
                let needless = calls[..index]
                    .iter()
                    .find(|earlier| !self.may_be_repeated(earlier))
                    .filter(|_| !self.is_excused(repeat));
                verdict.wasted.extend(needless.map(|earlier| ((*earlier).clone(), (*repeat).clone())));
                let recovery = self.killed_in_mid_call(calls[index - 1]).map(|kill| repeat.start - kill);
                verdict.recovery = recovery.into_iter().chain(verdict.recovery).reduce(f64::max);
            }
        }
        verdict
    }

    fn killed_in_mid_call(&self, call: &Call) -> Option<f64> {
        let kill = self.blows.iter().find(|(blow, _)| *blow == Blow::SidecarKilled(call.replica))?.1.start;
        call.answer.is_some_and(|(answered, _)| answered > kill).then_some(kill)
    }

    fn may_be_repeated(&self, call: &Call) -> bool {
        let Some((answered, true)) = call.answer else {
            return call.answer.is_some() || self.struck(Blow::AppKilled(call.replica), call.start..f64::MAX);
        };
        let undoable = call.start..answered + if self.keyed { UNRECORDED } else { UNACKNOWLEDGED };
        self.struck(Blow::AppKilled(call.replica), call.start..answered + UNRECORDED)
            || [Blow::SidecarKilled, Blow::SidecarFrozen]
                .iter()
                .any(|blow| self.struck(blow(call.replica), undoable.clone()))
            || self.killed_in_mid_call(call).is_some()
            || !self.keyed && self.struck(Blow::Broker, undoable)
    }

    /// Without a key, a publish that the broker took twice makes two messages, and a broker that crashed may have
    /// forgotten what was finished.
    fn is_excused(&self, repeat: &Call) -> bool {
        let publishing = self.published.get(&repeat.job).cloned().unwrap_or(0.0..f64::MAX);
        !self.keyed
            && (self.struck(Blow::Broker, publishing)
                || self.struck(Blow::Broker, repeat.start - AFTERMATH..repeat.start))
    }

    fn struck(&self, wanted: Blow, during: Range<f64>) -> bool {
        self.blows.iter().any(|(blow, time)| *blow == wanted && time.start <= during.end && during.start <= time.end)
    }
}

#[test]
fn the_checker_catches_a_loss_and_a_repeat_and_excuses_only_what_was_struck() {
    let call = |job, replica, start: f64| Call { job, replica, start, answer: Some((start + 2.0, true)) };
    let clean = History {
        published: [(1, 0.0..1.0), (2, 0.0..1.0)].into(),
        calls: vec![call(1, 1, 10.0), call(2, 2, 10.0), call(2, 1, 18.0)],
        blows: vec![(Blow::SidecarKilled(2), 11.0..11.0), (Blow::Broker, 11.0..12.0)],
        keyed: true,
    };
    let verdict = clean.check();
    assert_eq!((verdict.lost, verdict.wasted.len(), verdict.recovery), (vec![], 0, Some(7.0)));
    assert_eq!(History { calls: clean.calls[..2].into(), ..clean.clone() }.check().lost, [2]);
    let repeated = History { calls: [&clean.calls[..], &[call(1, 3, 30.0)]].concat(), ..clean };
    assert_eq!(repeated.check().wasted.len(), 1);
    assert_eq!(History { keyed: false, ..repeated }.check().wasted.len(), 0);
}
