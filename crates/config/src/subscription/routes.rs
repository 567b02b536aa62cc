//! Which of the app's paths a message goes to.

use crate::expression::{Event, Expression, Wanted};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    rules: Vec<Rule>,
    wanted: Wanted,
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    written: String,
    /// `None` matches everything.
    condition: Option<Expression>,
    path: String,
}

impl Routes {
    /// The errors are causes, each with the index of its rule.
    pub(crate) fn compile(written: Vec<(String, String)>) -> Result<Self, Vec<(usize, String)>> {
        let (mut routes, mut errors) = (Self::default(), Vec::new());
        for (index, (written, path)) in written.into_iter().enumerate() {
            let written = written.trim().to_owned();
            match (!written.is_empty()).then(|| Expression::compile(&written)).transpose() {
                Ok(condition) => {
                    condition.iter().for_each(|condition| routes.wanted.add(condition));
                    routes.rules.push(Rule { written, condition, path });
                }
                Err(problem) => errors.push((index, about_rule(index, &problem))),
            }
        }
        if errors.is_empty() { Ok(routes) } else { Err(errors) }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// `(match, path)` as written; the default has an empty match.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.rules.iter().map(|rule| (rule.written.as_str(), rule.path.as_str()))
    }

    /// The path of the first rule that matches. `event` is a JSON object, and is parsed only if a rule reads it.
    pub fn choose(&self, event: &[u8]) -> Result<Option<&str>, String> {
        let mut parsed = None;
        for (index, rule) in self.rules.iter().enumerate() {
            let Some(condition) = &rule.condition else { return Ok(Some(&rule.path)) };
            let event = match &parsed {
                Some(event) => event,
                None => parsed.insert(Event::parse(event, &self.wanted).map_err(|cause| about_rule(index, &cause))?),
            };
            if event.satisfies(condition).map_err(|cause| about_rule(index, &cause))? {
                return Ok(Some(&rule.path));
            }
        }
        Ok(None)
    }

    /// A cause for each rule that compiles, as it does in daprd, but reads a variable that no message has.
    pub(crate) fn unknown_variables(&self) -> impl Iterator<Item = String> {
        self.rules.iter().enumerate().filter_map(|(index, rule)| {
            let name = rule.condition.as_ref()?.unknown_variable(&[Event::NAME])?;
            Some(about_rule(index, &format!("uses the unknown name {name:?}")))
        })
    }
}

fn about_rule(index: usize, problem: &str) -> String {
    format!("routing rule {} {problem}", index + 1)
}
