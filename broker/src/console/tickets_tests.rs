use super::*;
use crate::store::sqlite::Sqlite;

#[derive(Clone, Serialize, Deserialize)]
struct Pass;

impl Kind for Pass {
    const TABLE: &'static str = "passes";
    const LIFE: SignedDuration = SignedDuration::from_mins(5);
    const MOST_HELD: usize = 1;
}

fn open() -> (tempfile::TempDir, Tickets<Pass>) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(Sqlite::open(&folder.path().join("store")).unwrap()).unwrap();
    (folder, Tickets::open(&store).unwrap())
}

#[test]
fn a_ticket_is_taken_once() {
    let (_folder, tickets) = open();
    let token = tickets.issue("oncall", Pass);
    assert!(tickets.get(&token).is_some());
    assert_eq!(tickets.take(&token).unwrap().holder, "oncall");
    assert!(tickets.get(&token).is_none() && tickets.take(&token).is_none());
}

#[test]
fn an_old_ticket_is_worth_nothing() {
    let (_folder, tickets) = open();
    let token = tickets.issue("oncall", Pass);
    let old = Ticket { issued: Timestamp::now() - Pass::LIFE, ..tickets.get(&token).unwrap() };
    tickets.by_digest.write().put(&random::key_digest(&token), old);
    assert!(tickets.get(&token).is_none() && tickets.take(&token).is_none());
}

#[test]
fn a_holder_crowds_out_only_their_own() {
    let (_folder, tickets) = open();
    let tokens = ["admin", "oncall", "oncall"].map(|holder| tickets.issue(holder, Pass));
    assert_eq!(tokens.map(|token| tickets.get(&token).is_some()), [true, false, true]);
}
