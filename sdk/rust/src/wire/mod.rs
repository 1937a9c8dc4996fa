//! What travels between Keyleash and its clients.

mod admin;
mod approval;
mod audit;
mod connect;
mod containment;
mod headers;
mod kill;
mod notify;
pub mod oauth;
mod problem;
mod sandbox;
mod task;
mod time;

pub use admin::*;
pub use approval::*;
pub use audit::*;
pub use connect::*;
pub use containment::*;
pub use headers::*;
pub use kill::*;
pub use notify::*;
pub use oauth::{TokenOptions, TokenReply};
pub use problem::*;
pub use sandbox::*;
pub use task::*;
pub use time::Rfc3339;
