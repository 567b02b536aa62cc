//! The variable `event`. Only the parts of a message that a rule can read become values; the rest is skipped.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use cel::common::ast::{Expr, operators};
use cel::objects::Key;
use cel::{IdedExpr, Value};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Expression;
use super::prepare::{FIELDS_OF, children, text_literal};

/// From here on, a double cannot tell neighbouring integers apart.
pub(super) const FIRST_INEXACT: u64 = 1 << 53;

/// The parts of a JSON value that expressions can read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Wanted {
    whole: bool,
    keys: BTreeMap<String, Wanted>,
}

impl Wanted {
    pub fn add(&mut self, expression: &Expression) {
        self.visit(&mut expression.0.tree.clone());
    }

    fn visit(&mut self, tree: &mut IdedExpr) {
        let only_presence = matches!(&tree.expr, Expr::Select(select) if select.test);
        match self.part(tree) {
            Some(part) => part.whole |= !only_presence,
            None => children(tree).into_iter().for_each(|child| self.visit(child)),
        }
    }

    /// The part that `event.a["b"]` names; `None` for any other kind of expression.
    fn part(&mut self, tree: &IdedExpr) -> Option<&mut Self> {
        let (parent, key) = match &tree.expr {
            Expr::Ident(name) => return (name == Event::NAME).then_some(self),
            Expr::Select(select) => (&*select.operand, select.field.as_str()),
            Expr::Call(call) if call.func_name == FIELDS_OF => return self.part(call.args.first()?),
            Expr::Call(call) if call.func_name == operators::INDEX => {
                (call.args.first()?, text_literal(call.args.get(1)?)?)
            }
            _ => return None,
        };
        Some(self.part(parent)?.keys.entry(key.to_owned()).or_default())
    }
}

pub(crate) struct Event<'a> {
    json: &'a [u8],
    wanted: &'a Wanted,
    value: Value,
    has_integers: bool,
}

impl<'a> Event<'a> {
    pub const NAME: &'static str = "event";

    pub fn parse(json: &'a [u8], wanted: &'a Wanted) -> Result<Self, String> {
        let has_integers = Cell::new(false);
        let value = Part { wanted, integers: Some(&has_integers) }.parse(json)?;
        Ok(Self { json, wanted, value, has_integers: has_integers.get() })
    }

    /// In daprd every JSON number is a double. Here an integer too large for one stays exact, so that ids compare
    /// rightly, unless the expression needs it as a double, as `event.data.nanos / 1e9` does.
    pub fn satisfies(&self, expression: &Expression) -> Result<bool, String> {
        match expression.test([(Self::NAME, self.value.clone())]) {
            Err(_) if self.has_integers => {
                expression.test([(Self::NAME, Part { wanted: self.wanted, integers: None }.parse(self.json)?)])
            }
            result => result,
        }
    }

    /// Large integers stay exact, whatever the expression needs.
    pub(super) fn evaluate(self, expression: &Expression) -> Result<Value, String> {
        expression.evaluate([(Self::NAME, self.value)])
    }
}

#[derive(Clone, Copy)]
struct Part<'a> {
    wanted: &'a Wanted,
    /// Set when a large integer is kept exact; with `None` it becomes a double.
    integers: Option<&'a Cell<bool>>,
}

impl Part<'_> {
    fn parse(self, json: &[u8]) -> Result<Value, String> {
        self.deserialize(&mut serde_json::Deserializer::from_slice(json))
            .map_err(|error| format!("cannot read the message as JSON: {error}"))
    }

    fn integer(self, exact: Value, magnitude: u64, rounded: f64) -> Value {
        match self.integers {
            Some(seen) if magnitude >= FIRST_INEXACT => {
                seen.set(true);
                exact
            }
            _ => Value::Float(rounded),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(self.integer(Value::Int(value), value.unsigned_abs(), value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(self.integer(i64::try_from(value).map_or(Value::UInt(value), Value::Int), value, value as f64))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        if self.wanted.whole {
            while let Some(item) = list.next_element_seed(self)? {
                items.push(item);
            }
        } else {
            IgnoredAny.visit_seq(list)?;
        }
        Ok(Value::List(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut entries = HashMap::<Key, Value>::new();
        while let Some(key) = object.next_key::<String>()? {
            match if self.wanted.whole { Some(self.wanted) } else { self.wanted.keys.get(&key) } {
                Some(wanted) => drop(entries.insert(key.into(), object.next_value_seed(Self { wanted, ..self })?)),
                None => drop(object.next_value::<IgnoredAny>()?),
            }
        }
        Ok(entries.into())
    }
}
