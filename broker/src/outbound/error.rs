use std::error::Error;
use std::iter;

use keyleash_policy::Denial;

use super::address::AddressClass;

/// Why a call got no reply. The texts hold neither the URL nor a header, so agents and logs may see them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UpstreamError {
    #[error("the upstream is at {0}")]
    AddressNotAllowed(AddressClass),
    #[error("the upstream cannot be reached: {0}")]
    Unreachable(String),
    #[error("TLS with the upstream failed: {0}")]
    Tls(String),
    #[error("the upstream did not answer in time")]
    Timeout,
    /// The request's own body was refused on its way out.
    #[error(transparent)]
    Denied(Denial),
}

impl UpstreamError {
    /// Names the innermost cause, which is the one that a person can act on.
    pub(super) fn from_cause(error: &(dyn Error + 'static)) -> Self {
        let cause = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        if let Some(denial) = cause.downcast_ref::<Denial>() {
            return Self::Denied(denial.clone());
        }
        let wrapped = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        // Under TLS 1.3 a server refuses a client certificate only after the handshake.
        match wrapped {
            Some(tls) if tls.is::<rustls::Error>() => Self::Tls(tls.to_string()),
            _ => Self::Unreachable(cause.to_string()),
        }
    }
}
