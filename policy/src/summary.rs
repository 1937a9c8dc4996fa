//! An operation in plain words: `Refund {body.amount|money:body.currency} on {id}`.

use serde_json::Value;

use crate::Action;
use crate::body::Content;
use crate::denial::brief;
use crate::problem::Fault;

const NOT_GIVEN: &str = "(not given)";

#[derive(Debug)]
pub(crate) struct Summary {
    source: String,
    pieces: Vec<Piece>,
}

#[derive(Debug)]
enum Piece {
    Text(String),
    Field(Field),
}

#[derive(Debug)]
struct Field {
    place: Place,
    /// Makes the value an amount in this currency's smallest unit.
    currency: Option<Place>,
    otherwise: String,
}

#[derive(Debug)]
struct Place {
    variable: &'static str,
    path: String,
}

impl Summary {
    /// `is_param` says which bare names the operation has.
    pub fn parse(source: &str, is_param: impl Fn(&str) -> bool) -> Result<Self, Fault> {
        let place = |text: &str| {
            let found = ["body", "query", "params"].into_iter().find_map(|variable| {
                Some(Place { variable, path: text.strip_prefix(variable)?.strip_prefix('.')?.into() })
            });
            match found.unwrap_or_else(|| Place { variable: "params", path: text.into() }) {
                Place { variable: "params", path } if !is_param(&path) => {
                    Err(Fault::new(format!("the summary names `{path}`, which is not a parameter"))
                        .help("write {parameter}, {query.name} or {body.name}"))
                }
                place => Ok(place),
            }
        };
        let (mut pieces, mut rest) = (Vec::new(), source);
        while let Some((text, after)) = rest.split_once('{') {
            let (inner, after) =
                after.split_once('}').ok_or_else(|| Fault::new("the summary has a `{` with no `}`"))?;
            pieces.push(Piece::Text(text.into()));
            let mut parts = inner.split('|');
            let mut value = Field {
                place: place(parts.next().unwrap_or_default())?,
                currency: None,
                otherwise: NOT_GIVEN.into(),
            };
            for format in parts {
                match format.split_once(':') {
                    Some(("money", currency)) => value.currency = Some(place(currency)?),
                    Some(("or", text)) => value.otherwise = text.into(),
                    _ => {
                        return Err(Fault::new(format!("unknown format `{format}`"))
                            .help("write |money:body.currency or |or:some text"));
                    }
                }
            }
            pieces.push(Piece::Field(value));
            rest = after;
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self { source: source.into(), pieces })
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn reads_body(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Field(field) if field.place.variable == "body"))
    }

    pub fn render(&self, content: &Content<'_>, action: &Action<'_>) -> String {
        let read = |place: &Place| {
            // A server that merges query and body acts on the value in either.
            let merged = ["body", "query"].into_iter().filter(|_| place.variable != "params");
            [place.variable].into_iter().chain(merged).find_map(|variable| {
                Some(match lookup(&*content.variable(variable, action).ok()?, &place.path)? {
                    Value::String(text) => brief(text),
                    other => brief(&other.to_string()),
                })
            })
        };
        let render = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Field(field) => match (read(&field.place), &field.currency) {
                (Some(amount), Some(currency)) => money(&amount, read(currency)),
                (Some(value), None) => value,
                (None, _) => field.otherwise.clone(),
            },
        };
        self.pieces.iter().map(render).collect()
    }
}

fn lookup<'v>(root: &'v Value, path: &str) -> Option<&'v Value> {
    let step = |value: &'v Value, key: &str| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?));
    root.get(path).or_else(|| path.split('.').try_fold(root, step))
}

/// Decimal places follow Stripe's list of currencies. With no currency the places are unknown, and it says so.
fn money(amount: &str, currency: Option<String>) -> String {
    const WHOLE: [&str; 16] = [
        "BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "UGX", "VND", "VUV", "XAF",
        "XOF", "XPF",
    ];
    const THOUSANDTHS: [&str; 5] = ["BHD", "JOD", "KWD", "OMR", "TND"];
    let Ok(units) = amount.parse::<i64>() else { return amount.into() };
    let decimal = |places: u32| {
        let (scale, width, sign) = (10_u64.pow(places), places as usize, if units < 0 { "-" } else { "" });
        format!("{sign}{}.{:0width$}", units.unsigned_abs() / scale, units.unsigned_abs() % scale)
    };
    match currency.map(|code| code.to_uppercase()) {
        None => format!("{} ({units} in the currency's smallest unit)", decimal(2)),
        Some(code) if WHOLE.contains(&code.as_str()) => format!("{units} {code}"),
        Some(code) if THOUSANDTHS.contains(&code.as_str()) => format!("{} {code}", decimal(3)),
        Some(code) => format!("{} {code}", decimal(2)),
    }
}
