//! Keyleash's policy file and decisions, with no I/O.
//!
//! [`Policy::parse`] compiles the file. [`Policy::describe`] turns a request into a [`Call`], and
//! [`Call::decide`] judges it for a chain of delegations.

mod action;
mod agent;
mod approvals;
mod body;
mod budget;
mod call;
mod channel;
mod clearance;
mod decide;
mod denial;
mod describe;
mod detection;
mod expectation;
mod expiry;
mod explain;
mod expression;
mod fields;
mod grant;
mod host;
mod identity;
mod ids;
mod load;
mod local;
mod mount;
mod narrow;
mod overrides;
mod path;
mod policy;
mod preset;
mod problem;
mod protocol;
mod reading;
mod route;
mod schema;
mod service;
pub mod settings;
mod spanned;
mod standing;
mod summary;
#[cfg(test)]
mod tests;
mod usable;
mod window;
mod written;

pub use action::Action;
pub use agent::{Agent, Effect, Rule};
pub use approvals::{ApprovalRule, Approvals};
pub use budget::{Budget, Measure};
pub use call::Call;
pub use channel::{Channel, ChannelKind, Slack};
pub use decide::{Allowed, Asked, Decision, Link};
pub use denial::{Denial, DenialCode};
pub use describe::Request;
pub use detection::{Detection, Detections, Response, Threshold};
pub use expectation::{Test, TestSubject};
pub use explain::{Example, Explanation};
pub use grant::{Grant, InvalidGrant, Pin, Scope, Selector};
pub use host::{Authority, Host, InvalidHost, Origin, Scheme};
pub use identity::{Identity, KeySource, RemoteKeys};
pub use ids::{Belonging, Lesson};
pub use local::AUTHORIZE_PATH;
pub use narrow::TooWide;
pub use overrides::FormWatch;
pub use policy::Policy;
pub use preset::{PRESETS, Preset};
pub use problem::{Problem, Problems};
pub use protocol::{Protocol, git, mcp};
pub use schema::json_schema;
pub use service::{Operation, Service, Tier};
pub use settings::{Credential, Rate, Server, Tls, parse_duration};
pub use standing::Standing;
pub use window::Window;
