//! CEL expressions, compiled once and run within limits.

mod event;
mod key;
mod prepare;

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use cel::extractors::This;
use cel::parser::PrattParser;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value};
use regex::{Regex, RegexBuilder};
use rustix::time::{ClockId, clock_gettime};

pub(crate) use event::{Event, Wanted};
pub use key::IdempotencyKey;
use prepare::Survey;

const LONGEST: usize = 4096;
/// Parsing and evaluation both recurse.
const DEEPEST: u16 = 32;
/// Steps of `all`, `exists`, `map` and `filter` in one evaluation.
const MOST_ITERATIONS: u64 = 100_000;
/// One step may search a whole list, so loops are bounded in time too. It is the thread's CPU time, so that a
/// sidecar that is throttled or frozen blames no message for that.
const MOST_CPU: Duration = Duration::from_secs(1);
const STEPS_BETWEEN_CLOCKS: u64 = 16;

static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::default().with_optional_support(false).with_stdlib();
    let options = RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS);
    env.set_options(options.with_interrupt_check_frequency(STEPS_BETWEEN_CLOCKS));
    prepare::declare_fields_of(&mut env);
    Arc::new(env)
});

#[derive(Clone)]
pub(crate) struct Expression(Arc<Compiled>);

struct Compiled {
    tree: IdedExpr,
    source: String,
    variables: Vec<String>,
    functions: Context<'static, 'static>,
}

impl Expression {
    /// The error completes "the expression ...", and does not quote it.
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > LONGEST {
            return Err(format!("is longer than the limit of {LONGEST} bytes"));
        }
        let parser = PrattParser::new().max_recursion_depth(DEEPEST).error_recovery_limit(1);
        let mut tree = parser.parse(source).map_err(|failure| match failure.errors.first() {
            Some(error) if error.msg.to_lowercase().contains("recursion") => too_deep(),
            Some(error) => format!("is not valid CEL, at line {}, character {}", error.pos.0, error.pos.1),
            None => "is not valid CEL".into(),
        })?;
        let mut survey = Survey::default();
        survey.visit(&mut tree, 0)?;

        // The library's own `matches` would compile its pattern again for each message.
        let patterns = survey.patterns;
        let matches = move |This(text): This<Arc<String>>, pattern: Arc<String>| match patterns.get(&*pattern) {
            Some(regex) => Ok(regex.is_match(&text)),
            None => regex(&pattern).map(|regex| regex.is_match(&text)).ok_or_else(|| ExecutionError::FunctionError {
                function: "matches".into(),
                message: "invalid pattern".into(),
            }),
        };
        let mut functions = Context::with_env(STANDARD_LIBRARY.clone());
        functions.add_function("matches", matches).map_err(|error| format!("cannot be prepared: {error}"))?;
        Ok(Self(Arc::new(Compiled { tree, source: source.to_owned(), variables: survey.variables, functions })))
    }

    /// The first variable that it reads and that is not among `known`.
    pub fn unknown_variable(&self, known: &[&str]) -> Option<&str> {
        self.0.variables.iter().map(String::as_str).find(|name| !known.contains(name))
    }

    /// The error completes "the expression ...", and holds none of the variables' values.
    pub fn test<'a>(&self, variables: impl IntoIterator<Item = (&'a str, Value)>) -> Result<bool, String> {
        match self.evaluate(variables)? {
            Value::Bool(result) => Ok(result),
            other => Err(format!("gives a {}, not true or false", other.type_of())),
        }
    }

    fn evaluate<'a>(&self, variables: impl IntoIterator<Item = (&'a str, Value)>) -> Result<Value, String> {
        let start = OnceLock::new();
        let is_overdue = || {
            let used = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
            used > *start.get_or_init(|| used) + MOST_CPU
        };
        let mut context = self.0.functions.new_inner_scope();
        context.set_interrupt(&is_overdue);
        for (name, value) in variables {
            context.add_variable_from_value(name, value);
        }
        context.resolve(&self.0.tree).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) if self.0.source.contains(&**key) => {
                format!("reads the missing key {key:?}; guard it with has()")
            }
            ExecutionError::NoSuchKey(_) => "reads a missing key; guard it with has() or `in`".into(),
            ExecutionError::UndeclaredReference(name) => format!("uses the unknown name {name:?}"),
            ExecutionError::NoSuchOverload(overload) => overload.to_string(),
            ExecutionError::IterationBudgetExceeded { .. } | ExecutionError::Interrupted => {
                format!("loops past the limit of {MOST_ITERATIONS} steps or {MOST_CPU:?} of CPU")
            }
            ExecutionError::FunctionError { function, .. } => format!("gives {function}() a value it cannot take"),
            ExecutionError::IndexOutOfBounds(_) => "reads past the end of a list".into(),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => "divides by zero".into(),
            ExecutionError::Overflow(..) => "overflows".into(),
            _ => "meets a value of the wrong type".into(),
        })
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.source.fmt(f)
    }
}

fn too_deep() -> String {
    format!("nests deeper than the limit of {DEEPEST} levels")
}

pub(crate) fn regex(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).size_limit(1 << 20).build().ok()
}
