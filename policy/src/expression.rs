//! CEL expressions over a request.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr, LiteralValue};
use cel::{Context, Env, IdedExpr, Program, RuntimeOptions};
use serde_json::Value;

use crate::problem::Fault;

const MAX_SOURCE_BYTES: usize = 4096;
const MAX_ITERATIONS: u64 = 100_000;
const DESCENDANTS: &str = "descendants";
const VARIABLES: [&str; 4] = ["params", "query", "headers", "body"];
const TYPES: [&str; 10] =
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // This fails only on a clash of names, and then the functions are reported as unknown.
    let _ = env.add_extension(cel::extensions::strings);
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

#[derive(Debug)]
pub(crate) struct Expression {
    source: String,
    program: Program,
    /// For each variable that it reads: the fields that it selects, or `None` if it uses the whole.
    reads: HashMap<&'static str, Option<BTreeSet<String>>>,
    /// Every field name and string in it: the keys that it could look up.
    pub names: BTreeSet<String>,
}

impl Expression {
    pub fn parse(source: &str) -> Result<Self, Fault> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Fault::new(format!("a condition is at most {MAX_SOURCE_BYTES} bytes")));
        }
        let program = ENV.compile(source).map_err(|errors| {
            let cause = errors.errors.first().map_or("", |error| &error.msg);
            Fault::new(format!("`{source}` is not valid CEL: {cause}"))
        })?;
        let mut survey = Survey::default();
        survey.visit(program.expression())?;
        Ok(Self { source: source.into(), program, reads: survey.reads, names: survey.names })
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.reads.contains_key(variable)
    }

    /// `lookup` gives a variable's value, or the reason why it has none. The error never quotes a value.
    pub fn evaluate<'v>(
        &self,
        lookup: impl Fn(&str) -> Result<std::borrow::Cow<'v, Value>, &'static str>,
    ) -> Result<cel::Value, String> {
        let mut context = Context::with_env(ENV.clone());
        if self.source.contains(DESCENDANTS) {
            context.add_function(DESCENDANTS, descendants).map_err(|error| error.to_string())?;
        }
        for (variable, fields) in &self.reads {
            let value = match (&*lookup(variable)?, fields) {
                // A large body is converted only as far as it is read.
                (Value::Object(all), Some(fields)) => {
                    to_map(fields.iter().filter_map(|field| all.get_key_value(field)))
                }
                (whole, _) => to_cel(whole),
            };
            context.add_variable_from_value(*variable, value);
        }
        self.program.execute(&context).map_err(|error| match error {
            cel::ExecutionError::NoSuchKey(key) if self.names.contains(&*key) => {
                format!("`{key}` is missing")
            }
            cel::ExecutionError::IterationBudgetExceeded { .. } => error.to_string(),
            _ => "a value is missing or has the wrong type".into(),
        })
    }
}

/// `descendants(value, key)`: every value under `key`, at any depth.
fn descendants(root: cel::Value, key: Arc<String>) -> Arc<Vec<cel::Value>> {
    let key = cel::objects::Key::String(key);
    let (mut found, mut pending) = (Vec::new(), vec![&root]);
    while let Some(value) = pending.pop() {
        match value {
            cel::Value::List(items) => pending.extend(items.iter()),
            cel::Value::Map(fields) => {
                found.extend(fields.map.get(&key).cloned());
                pending.extend(fields.map.values());
            }
            _ => {}
        }
    }
    found.into()
}

fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => cel::Value::Int(int),
            (_, Some(uint)) => cel::Value::UInt(uint),
            _ => number.as_f64().map_or(cel::Value::Null, cel::Value::Float),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => to_map(fields.iter()),
    }
}

fn to_map<'v>(fields: impl Iterator<Item = (&'v String, &'v Value)>) -> cel::Value {
    fields.map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
}

/// What an expression reads, found by walking it.
#[derive(Default)]
struct Survey {
    reads: HashMap<&'static str, Option<BTreeSet<String>>>,
    names: BTreeSet<String>,
    bound: Vec<String>,
}

impl Survey {
    fn visit(&mut self, node: &IdedExpr) -> Result<(), Fault> {
        match &node.expr {
            Expr::Ident(name) => self.read(name, None)?,
            Expr::Select(select) => {
                self.names.insert(select.field.clone());
                match &select.operand.expr {
                    Expr::Ident(name) => self.read(name, Some(&select.field))?,
                    _ => self.visit(&select.operand)?,
                }
            }
            Expr::Call(call) => {
                let is_operator = !call.func_name.starts_with(|c: char| c.is_ascii_alphabetic());
                if !is_operator && call.func_name != DESCENDANTS && ENV.function(&call.func_name).is_none() {
                    return Err(Fault::new(format!("unknown function `{}`", call.func_name)));
                }
                call.target.as_deref().into_iter().chain(&call.args).try_for_each(|node| self.visit(node))?;
            }
            Expr::Comprehension(each) => {
                self.visit(&each.iter_range)?;
                let outer = self.bound.len();
                self.bound.extend(
                    [each.iter_var.clone(), each.accu_var.clone()].into_iter().chain(each.iter_var2.clone()),
                );
                [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
                    .into_iter()
                    .try_for_each(|node| self.visit(node))?;
                self.bound.truncate(outer);
            }
            Expr::List(list) => list.elements.iter().try_for_each(|node| self.visit(node))?,
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.visit(&entry.key)?;
                        self.visit(&entry.value)?;
                    }
                }
            }
            Expr::Literal(LiteralValue::String(text)) => drop(self.names.insert(text.inner().to_owned())),
            Expr::Literal(_) => {}
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(Fault::new("a condition cannot build a message"));
            }
        }
        Ok(())
    }

    fn read(&mut self, name: &str, field: Option<&str>) -> Result<(), Fault> {
        if TYPES.contains(&name) || self.bound.iter().any(|bound| bound == name) {
            return Ok(());
        }
        let variable = VARIABLES.into_iter().find(|known| *known == name);
        let variable = variable
            .ok_or_else(|| Fault::new(format!("unknown variable `{name}`")).nearest(name, VARIABLES))?;
        match (self.reads.entry(variable).or_insert_with(|| Some(BTreeSet::new())), field) {
            (Some(fields), Some(field)) => drop(fields.insert(field.into())),
            (fields, _) => *fields = None,
        }
        Ok(())
    }
}
