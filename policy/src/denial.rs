//! A refusal, worded for the agent that gets it.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DenialCode {
    HostNotAllowed,
    NotGranted,
    RequestAmbiguous,
}

impl DenialCode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HostNotAllowed => "host_not_allowed",
            Self::NotGranted => "not_granted",
            Self::RequestAmbiguous => "request_ambiguous",
        }
    }
}

/// `detail` may quote the request, so it is the agent's text wherever it is shown.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Denial {
    pub code: DenialCode,
    /// The rule that decided, or "default deny" where none did.
    pub rule: String,
    pub detail: String,
    pub next_step: String,
}

impl Denial {
    pub(crate) fn host_not_allowed(host: impl std::fmt::Display) -> Self {
        Self {
            code: DenialCode::HostNotAllowed,
            ..Self::not_granted(
                format!("{host} is not a host that this token may reach"),
                "Use a host of a granted service, or ask the agent's owner to grant this one.",
            )
        }
    }

    pub(crate) fn not_granted(detail: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self {
            code: DenialCode::NotGranted,
            rule: "default deny".into(),
            detail: detail.into(),
            next_step: next_step.into(),
        }
    }

    pub(crate) fn ambiguous(detail: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { code: DenialCode::RequestAmbiguous, ..Self::not_granted(detail, next_step) }
            .by("one reading only")
    }

    pub(crate) fn by(self, rule: &str) -> Self {
        Self { rule: rule.into(), ..self }
    }
}

/// Cuts an agent's text to a length that suits a message, and says so.
pub(crate) fn brief(text: &str) -> String {
    const KEPT: usize = 200;
    let mut kept: String = text.chars().take(KEPT).collect();
    if kept.len() < text.len() {
        kept.push('…');
    }
    kept
}
