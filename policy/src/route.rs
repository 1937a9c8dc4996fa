//! A service's operations as a tree of path segments.
//!
//! The most specific match wins, judged from the left: text, then text around a parameter, then a
//! parameter, then the rest of the path.

use std::borrow::Cow;
use std::cmp::{Ordering, Reverse};

use http::Method;

use crate::grant::is_name;
use crate::problem::Fault;
use crate::protocol::Target;

/// `{_}` and `{*_}` match without giving a parameter.
const UNNAMED: &str = "_";

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    parts: Vec<Part>,
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    One {
        name: String,
        before: String,
        after: String,
    },
    /// One or more segments; at the end of a pattern, all that are left.
    Many(String),
}

impl Pattern {
    pub fn parse(path: &str) -> Result<Self, Fault> {
        let invalid = |why: &str| Fault::new(format!("the path `{path}` {why}"));
        if path.contains('?') {
            return Err(invalid("holds a query").help("tell operations apart by their query with `when`"));
        }
        let segments = crate::path::segments(path).map_err(|denial| Fault::new(denial.detail))?;
        let parts =
            segments.iter().map(|segment| Part::parse(segment)).collect::<Option<Vec<_>>>().ok_or_else(
                || {
                    invalid("is not a pattern")
                        .help("write `{name}` for one segment and `{*name}` for the rest of the path")
                },
            )?;
        let pattern = Self { parts };
        if pattern.parts.iter().filter(|part| matches!(part, Part::Many(_))).count() > 1 {
            return Err(invalid("has more than one `{*name}`"));
        }
        if pattern.names().any(|name| pattern.names().filter(|other| *other == name).count() > 1) {
            return Err(invalid("names one parameter twice"));
        }
        Ok(pattern)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::One { name, .. } | Part::Many(name) => Some(name.as_str()).filter(|name| *name != UNNAMED),
        })
    }

    /// The parameters of a path that is known to match.
    pub fn capture<'a>(&'a self, mut segments: &[Cow<'a, str>]) -> Vec<(&'a str, Cow<'a, str>)> {
        let spare = segments.len().saturating_sub(self.parts.len());
        let mut params = Vec::new();
        for part in &self.parts {
            let count = if matches!(part, Part::Many(_)) { spare + 1 } else { 1 };
            let Some((taken, rest)) = segments.split_at_checked(count) else { break };
            segments = rest;
            match (part, taken) {
                (Part::Text(_), _) => {}
                (Part::One { name, .. } | Part::Many(name), _) if name == UNNAMED => {}
                (Part::One { name, before, after }, [segment]) => {
                    let inner = before.len()..segment.len().saturating_sub(after.len());
                    params.push((
                        name.as_str(),
                        match segment {
                            Cow::Borrowed(text) => text.get(inner).unwrap_or_default().into(),
                            Cow::Owned(text) => text.get(inner).unwrap_or_default().to_owned().into(),
                        },
                    ));
                }
                (Part::One { name, .. } | Part::Many(name), _) => {
                    params.push((name.as_str(), taken.join("/").into()))
                }
            }
        }
        params
    }
}

impl Part {
    fn parse(segment: &str) -> Option<Self> {
        let is_text = |text: &str| !text.contains(['{', '}', '*']);
        let Some((before, rest)) = segment.split_once('{') else {
            return is_text(segment).then(|| Self::Text(segment.into()));
        };
        let (name, after) = rest.split_once('}').filter(|(_, after)| is_text(before) && is_text(after))?;
        match name.strip_prefix('*') {
            Some(name) => {
                (is_name(name) && before.is_empty() && after.is_empty()).then(|| Self::Many(name.into()))
            }
            None => is_name(name).then(|| Self::One {
                name: name.into(),
                before: before.into(),
                after: after.into(),
            }),
        }
    }
}

/// An operation at the end of a path.
#[derive(Debug)]
pub(crate) struct Route {
    /// Its place in the service's operations.
    pub operation: usize,
    pub pattern: Pattern,
    pub target: Target,
}

#[derive(Debug, Default)]
pub(crate) struct Router {
    /// Sorted without regard to case.
    texts: Vec<(String, Router)>,
    /// The text before and after a parameter, longest first.
    ones: Vec<((String, String), Router)>,
    many: Option<Box<Router>>,
    routes: Vec<(Method, Vec<Route>)>,
}

/// How a search treats letter case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Case {
    Exact,
    /// Exact, and the search passed text that differs only in case.
    NearMiss,
    Ignored,
}

impl Router {
    /// The routes that share this method and the shape of this pattern, to add to.
    pub fn entry(&mut self, method: &Method, pattern: &Pattern) -> &mut Vec<Route> {
        let node = pattern.parts.iter().fold(self, |node, part| match part {
            Part::Text(text) => {
                sorted_entry(&mut node.texts, text.clone(), |a, b| fold_cmp(a, b).then(a.cmp(b)))
            }
            Part::One { before, after, .. } => {
                let rank = |key: &(String, String)| Reverse((key.0.len() + key.1.len(), key.clone()));
                sorted_entry(&mut node.ones, (before.clone(), after.clone()), |a, b| rank(a).cmp(&rank(b)))
            }
            Part::Many(_) => node.many.get_or_insert_default(),
        });
        sorted_entry(&mut node.routes, method.clone(), |a, b| a.as_str().cmp(b.as_str()))
    }

    pub fn find(&self, method: &Method, segments: &[Cow<'_, str>], case: &mut Case) -> Option<&[Route]> {
        let Some((segment, rest)) = segments.split_first() else {
            let routes = |method: &Method| self.routes.iter().find(|(known, _)| known == method);
            let found = routes(method).or_else(|| routes(&Method::GET).filter(|_| method == Method::HEAD));
            return found.map(|(_, routes)| routes.as_slice());
        };
        let first = self.texts.partition_point(|(text, _)| fold_cmp(text, segment).is_lt());
        for (text, child) in
            self.texts.iter().skip(first).take_while(|(text, _)| text.eq_ignore_ascii_case(segment))
        {
            if case.accepts(text, segment)
                && let Some(found) = child.find(method, rest, case)
            {
                return Some(found);
            }
        }
        for ((before, after), child) in &self.ones {
            if segment.len() > before.len() + after.len()
                && case.accepts(before, segment.get(..before.len()).unwrap_or_default())
                && case.accepts(after, segment.get(segment.len() - after.len()..).unwrap_or_default())
                && let Some(found) = child.find(method, rest, case)
            {
                return Some(found);
            }
        }
        let child = self.many.as_ref()?;
        (0..=rest.len()).find_map(|skipped| child.find(method, rest.get(skipped..)?, case))
    }
}

impl Case {
    fn accepts(&mut self, expected: &str, given: &str) -> bool {
        if expected == given {
            return true;
        }
        if !expected.eq_ignore_ascii_case(given) {
            return false;
        }
        if *self == Self::Exact {
            *self = Self::NearMiss;
        }
        *self == Self::Ignored
    }
}

fn fold_cmp(a: &str, b: &str) -> Ordering {
    a.bytes().map(|byte| byte.to_ascii_lowercase()).cmp(b.bytes().map(|byte| byte.to_ascii_lowercase()))
}

#[expect(clippy::indexing_slicing, reason = "the index was just found or inserted")]
fn sorted_entry<K, V: Default>(
    entries: &mut Vec<(K, V)>,
    key: K,
    order: impl Fn(&K, &K) -> Ordering,
) -> &mut V {
    let index = entries.binary_search_by(|(known, _)| order(known, &key)).unwrap_or_else(|index| {
        entries.insert(index, (key, V::default()));
        index
    });
    &mut entries[index].1
}
