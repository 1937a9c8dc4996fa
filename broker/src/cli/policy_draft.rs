//! Changes to the policy file that keep its comments, order and line ends.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use keyleash_policy::Policy;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, Value};

const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone)]
pub struct PolicyDraft {
    name: String,
    pub original: String,
    document: DocumentMut,
}

impl PolicyDraft {
    pub fn read(file: &Path) -> Result<Self> {
        let name = file.display().to_string();
        let original =
            std::fs::read_to_string(file).with_context(|| format!("cannot read the policy file {name}"))?;
        Policy::parse(&original).map_err(|problems| anyhow!(problems.render(&name, &original)))?;
        let document = original.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n").parse()?;
        Ok(Self { name, original, document })
    }

    /// Makes a change only if the policy still loads with it.
    pub fn attempt(&mut self, change: impl FnOnce(&mut Self) -> Option<()>) -> Option<Policy> {
        let mut changed = self.clone();
        change(&mut changed)?;
        let policy = changed.policy().ok()?;
        *self = changed;
        Some(policy)
    }

    pub fn policy(&self) -> Result<Policy> {
        Policy::parse(&self.text()).map_err(|problems| anyhow!(problems.render(&self.name, &self.text())))
    }

    pub fn set(&mut self, table: &[&str], key: &str, value: impl Into<Value>) -> Option<()> {
        self.table(table)?.insert(key, Item::Value(value.into()));
        Some(())
    }

    /// Adds to a list, on a line of its own if the others have theirs.
    pub fn append(&mut self, table: &[&str], key: &str, text: &str) -> Option<()> {
        let list = self.table(table)?.entry(key).or_insert(Array::new().into()).as_array_mut()?;
        let prefix = list.iter().last().and_then(|last| last.decor().prefix()?.as_str()?.rsplit_once('\n'));
        let Some(indent) = prefix.map(|(_, indent)| indent.to_owned()) else {
            list.push(text);
            return Some(());
        };
        // A comment after the last entry stays on that entry's line.
        let comma = list.trailing_comma();
        let last = list.iter_mut().last()?.decor_mut();
        let suffix = if comma { String::new() } else { last.suffix()?.as_str()?.to_owned() };
        if !comma {
            last.set_suffix("");
        }
        let trailing = format!("{suffix}{}", list.trailing().as_str()?);
        list.push_formatted(Value::from(text).decorated(format!("{}\n{indent}", trailing.trim_end()), ""));
        list.set_trailing("\n");
        list.set_trailing_comma(true);
        Some(())
    }

    pub fn text(&self) -> String {
        let mark = if self.original.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
        let line_end = if self.original.contains("\r\n") { "\r\n" } else { "\n" };
        format!("{mark}{}", self.document).replace('\n', line_end)
    }

    /// For `patch`; empty if nothing changed.
    pub fn diff(&self) -> String {
        let text = self.text();
        similar::TextDiff::from_lines(&self.original, &text)
            .unified_diff()
            .header(&self.name, &self.name)
            .to_string()
    }

    fn table(&mut self, path: &[&str]) -> Option<&mut dyn TableLike> {
        let mut item = self.document.as_item_mut();
        for name in path {
            let mut table = Table::new();
            table.set_implicit(true);
            let new = if item.is_inline_table() { InlineTable::new().into() } else { Item::Table(table) };
            item = item.as_table_like_mut()?.entry(name).or_insert(new);
        }
        item.as_table_like_mut()
    }
}

/// Lower case, with a dash for each run of other characters.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(64).collect()
}

/// `name`, or the first of `name-2`, `name-3` and so on that is not taken.
pub fn unused_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2u32..).map(|number| format!("{name}-{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// Each preset as the service that it makes when given a secret.
pub fn preset_services() -> impl Iterator<Item = std::sync::Arc<keyleash_policy::Service>> {
    keyleash_policy::PRESETS.into_iter().filter_map(|preset| {
        let credential = if preset.takes_secret() { "credential = { secret = \"key\" }" } else { "" };
        let text = format!("version = 1\n[services.{0}]\npreset = \"{0}\"\n{credential}", preset.name);
        Policy::parse(&text).ok()?.service(preset.name).cloned()
    })
}
