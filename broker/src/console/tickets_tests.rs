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

#[tokio::test]
async fn a_ticket_is_taken_once() {
    let (_folder, tickets) = open();
    let token = tickets.add("oncall", Pass);
    assert!(tickets.get(&token).is_some());
    assert_eq!(tickets.take(&token).await.unwrap().unwrap().holder, "oncall");
    assert!(tickets.get(&token).is_none() && tickets.take(&token).await.unwrap().is_none());
}

#[tokio::test]
async fn an_old_ticket_is_worth_nothing() {
    let (_folder, tickets) = open();
    let token = tickets.add("oncall", Pass);
    let old = Ticket { issued: Timestamp::now() - Pass::LIFE, ..tickets.get(&token).unwrap() };
    tickets.by_digest.write().put(&random::key_digest(&token), old);
    assert!(tickets.get(&token).is_none() && tickets.take(&token).await.unwrap().is_none());
}

#[test]
fn a_holder_crowds_out_only_their_own() {
    let (_folder, tickets) = open();
    let tokens = ["admin", "oncall", "oncall"].map(|holder| tickets.add(holder, Pass));
    assert_eq!(tokens.map(|token| tickets.get(&token).is_some()), [true, false, true]);
}
