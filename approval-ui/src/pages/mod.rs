//! The pages behind a sign-in, and the forms on them.

pub mod account;
pub mod agents;
pub mod alerts;
pub mod answer;
pub mod audit;
mod body;
mod card;
pub mod inbox;
pub mod insights;
pub mod kill;
pub mod people;
mod record;

/// A form sends an empty field as an empty string.
fn filled(field: &str) -> Option<String> {
    Some(field.trim().to_owned()).filter(|text| !text.is_empty())
}
