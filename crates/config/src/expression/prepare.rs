//! The one pass over a parsed expression that makes it safe to run, and makes it behave as in daprd.

use std::collections::HashMap;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::common::types::{CelMap, DYN_TYPE, Kind};
use cel::common::value::CowVal;
use cel::{Env, ExecutionError, IdedExpr};
use regex::Regex;

use super::{DEEPEST, STANDARD_LIBRARY, regex, too_deep};

const TYPE_NAMES: &[&str] =
    &["bool", "bytes", "double", "google", "int", "list", "map", "null_type", "string", "type", "uint"];

/// In daprd, `has(event.data.x)` is false when `data` is text, a number or null; to the library it is an error.
/// So it becomes `has(@fields(event.data).x)`, where this function gives an empty map for all but a map.
pub(super) const FIELDS_OF: &str = "@fields";

pub(super) fn declare_fields_of(env: &mut Env) {
    fn fields_of<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
        let map = args.pop().filter(|value| value.get_type().kind() == Kind::Map);
        Ok(map.unwrap_or_else(|| CowVal::owned(CelMap::default())))
    }
    env.add_overload(FIELDS_OF, FIELDS_OF, vec![DYN_TYPE], fields_of).expect("no other function has this name");
}

/// What an expression uses.
#[derive(Default)]
pub(super) struct Survey {
    pub variables: Vec<String>,
    loop_variables: Vec<String>,
    pub patterns: HashMap<String, Regex>,
}

impl Survey {
    pub fn visit(&mut self, tree: &mut IdedExpr, depth: u16) -> Result<(), String> {
        if depth > DEEPEST {
            return Err(too_deep());
        }
        match &tree.expr {
            // The evaluator panics on the first, and there are no message types for the second.
            Expr::Unspecified | Expr::Struct(_) => return Err("is not valid CEL".into()),
            Expr::Ident(name) if !self.loop_variables.contains(name) && !TYPE_NAMES.contains(&name.as_str()) => {
                self.variables.push(name.clone());
            }
            Expr::Comprehension(each) => self.loop_variables.extend([each.iter_var.clone(), each.accu_var.clone()]),
            Expr::Call(call) if call.func_name == "matches" => {
                if let Some(pattern) = call.args.last().and_then(text_literal) {
                    let regex = regex(pattern).ok_or("gives matches() an invalid or oversized regular expression")?;
                    self.patterns.insert(pattern.to_owned(), regex);
                }
            }
            Expr::Call(call) if call.func_name.starts_with(char::is_alphabetic) => {
                STANDARD_LIBRARY
                    .function(&call.func_name)
                    .ok_or_else(|| format!("calls {}(), which standard CEL does not have", call.func_name))?;
            }
            _ => {}
        }
        children(tree).into_iter().try_for_each(|child| self.visit(child, depth + 1))?;
        if let Expr::Select(select) = &mut tree.expr
            && select.test
        {
            let args = vec![std::mem::take(&mut *select.operand)];
            select.operand.expr = Expr::Call(CallExpr { func_name: FIELDS_OF.into(), target: None, args });
        }
        Ok(())
    }
}

pub(super) fn text_literal(tree: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &tree.expr { Some(text.inner()) } else { None }
}

pub(super) fn children(tree: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut tree.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(each) => {
            vec![&mut each.iter_range, &mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}
