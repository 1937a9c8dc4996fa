//! Opaque ids. A reply shows which ids belong to an action's parameters, and a later call that names such
//! an id is judged with those parameters.

use serde_json::Value;

use crate::Call;

/// The parameters that an id belongs to, such as `owner` and `repo`.
pub type Belonging = Vec<(String, String)>;

/// Where a reply will hold ids, and what they belong to.
#[derive(Debug, Clone)]
pub struct Lesson {
    paths: Vec<Vec<String>>,
    pub belonging: Belonging,
}

impl Lesson {
    pub fn ids<'r>(&self, reply: &'r Value) -> Vec<&'r str> {
        let step = |values: Vec<&'r Value>, key: &String| {
            let found = values.into_iter().filter_map(|value| value.get(key));
            found
                .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
                .collect()
        };
        let found =
            self.paths.iter().flat_map(|path| path.iter().fold(Vec::from_iter(reply.get("data")), step));
        found.filter_map(Value::as_str).collect()
    }
}

impl Call<'_> {
    /// What the reply to this call can teach.
    pub fn lessons(&self) -> Vec<Lesson> {
        let actions =
            self.actions().iter().filter(|action| !action.id_paths.is_empty() && !action.named.is_empty());
        actions
            .map(|action| Lesson {
                paths: action.id_paths.clone(),
                belonging: action
                    .named
                    .iter()
                    .map(|(name, value)| ((*name).to_owned(), value.to_string()))
                    .collect(),
            })
            .collect()
    }

    /// Gives each action that names an id the parameters that `recall` knows for it. Comes after
    /// [`Call::read_body`]. An id that is not known leaves them missing.
    pub fn recall(&mut self, recall: impl Fn(&str) -> Option<Belonging>) {
        for action in &mut self.plain.actions {
            let operation = action.operation;
            let id = operation.id.as_ref().and_then(|argument| action.param(argument));
            for (name, value) in id.and_then(|id| recall(&id)).unwrap_or_default() {
                if let Some(name) =
                    operation.params.iter().find(|known| **known == name && action.param(known).is_none())
                {
                    action.named.push((name, value.into()));
                }
            }
        }
    }
}
