//! Which of the user's variables a command gets.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

/// A name that ends in `*` is a prefix.
const ALLOWED: [&str; 28] = [
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TZ",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "COLORTERM",
    "NO_COLOR",
    "FORCE_COLOR",
    "CLICOLOR*",
    "COLUMNS",
    "LINES",
    "EDITOR",
    "VISUAL",
    "PAGER",
    "CI",
    "JAVA_HOME",
    "GOROOT",
    "VIRTUAL_ENV",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "PYENV_ROOT",
    "PYENV_VERSION",
];
/// Keyleash's own keys, and what would lead a client round the relay. In any letter case.
const WITHHELD: [&str; 10] = [
    "KEYLEASH_*",
    "ACTIONS_ID_TOKEN_REQUEST_*",
    "SSH_AUTH_SOCK",
    "ALL_PROXY",
    "FTP_PROXY",
    "PIP_PROXY",
    "NPM_CONFIG_PROXY",
    "NPM_CONFIG_HTTPS_PROXY",
    "NPM_CONFIG_NOPROXY",
    "NPM_CONFIG_CAFILE",
];

/// The allow-list, with the agent's own `also`.
pub fn inherited_in_sandbox(also: &[String]) -> BTreeMap<OsString, OsString> {
    let mut variables = inherited_without_sandbox();
    let allowed = || ALLOWED.into_iter().chain(also.iter().map(String::as_str));
    variables.retain(|name, _| name.to_str().is_some_and(|name| matches(name, allowed())));
    variables
}

pub fn inherited_without_sandbox() -> BTreeMap<OsString, OsString> {
    env::vars_os().filter(|(name, _)| !matches(&name.to_string_lossy().to_uppercase(), WITHHELD)).collect()
}

fn matches<'a>(name: &str, patterns: impl IntoIterator<Item = &'a str>) -> bool {
    let mut patterns = patterns.into_iter();
    patterns
        .any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix)))
}
