//! `keyleash verify`: the release gate.
//!
//! The command starts decoy listeners on loopback and opens a trial at the gateway, which shows two of them
//! as services to the trial's tasks alone. A prober in each of the agent's sandboxes then does as it is
//! told, and the command judges what comes back and what the decoys saw.

mod client;
mod decoys;
mod finding;
mod formats;
mod gate;
mod position;
pub mod prober;
mod probes;
mod scorecard;
pub mod trial;

pub use self::finding::Outcome;
pub use self::formats::Format;
pub use self::gate::run;
pub use self::scorecard::Scorecard;
