//! What is made from the audit log: copies of it, accounts of what happened, and comparisons of policies.

mod collector;
pub mod diff;
pub mod history;
mod keeper;
pub mod receipt;
pub mod records;
pub mod replay;
pub mod report;
mod routes;
pub mod tally;
pub mod trace;
pub mod trace_context;

pub use self::collector::client as collector_client;
pub use self::keeper::{keep, ship_last};
pub use self::routes::routes;
