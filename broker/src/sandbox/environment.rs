//! The variables that point unmodified clients at Keyleash.

pub use keyleash_sdk::{client_variables, placeholder};

/// The variables as lines for a POSIX shell.
pub fn exports(variables: &[(String, String)]) -> String {
    variables.iter().map(|(name, value)| format!("export {name}={}\n", shell_quoted(value))).collect()
}

pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
