use super::*;
use crate::git::Push;

const GIT: &str = "[services.git]\nurl = \"https://git.test\"\nprotocol = \"git\"";
const ID: &str = "1111111111111111111111111111111111111111";
const NONE: &str = "0000000000000000000000000000000000000000";

fn packets(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("{:04x}{line}", line.len() + 4)).collect::<String>() + "0000"
}

fn post(body: &str) -> Try {
    send("POST /acme/app.git/git-receive-pack").body("application/x-git-receive-pack-request", body)
}

fn push(updates: &[(&str, &str)]) -> Try {
    let lines: Vec<String> = updates.iter().map(|(new, name)| format!("{ID} {new} {name}")).collect();
    post(&packets(&lines.iter().map(String::as_str).collect::<Vec<_>>()))
}

#[test]
fn a_push_takes_the_strictest_decision_of_its_refs() {
    let policy =
        policy(GIT, "allow = [\"git:git.push,repo=app,ref=refs/heads/agent/*\"]\nask = [\"git:git.delete\"]");
    let feature = (ID, "refs/heads/agent/fix");
    assert_outcomes(&policy, "allow", [push(&[feature]), push(&[])]);
    assert_outcomes(&policy, "ask", [push(&[feature, (NONE, "refs/heads/old")])]);
    let others =
        [(ID, "refs/heads/main"), (ID, "refs/heads/other"), (ID, "refs/tags/v1"), (NONE, "refs/heads/main")];
    assert_outcomes(&policy, "not_granted", others.map(|other| push(&[feature, other])));
}

#[test]
fn protected_refs_can_be_named() {
    let policy =
        policy(&format!("{GIT}\nprotected_refs = [\"refs/heads/release/*\"]"), "allow = [\"git:@write\"]");
    assert_outcomes(&policy, "allow", [push(&[(ID, "refs/heads/main")])]);
    assert_outcomes(&policy, "not_granted", [push(&[(ID, "refs/heads/Release/1")])]);
}

#[test]
fn push_options_need_their_own_grant() {
    let policy = policy(
        GIT,
        r#"allow = ["git:@write", { grant = "git:git.push_option,option=ci.skip", unattended = true }]"#,
    );
    let with =
        |option| post(&(packets(&[&format!("{ID} {ID} refs/heads/a\0 push-options")]) + &packets(&[option])));
    assert_eq!(
        [with("ci.skip").outcome(&policy), with("merge_request.auto_merge").outcome(&policy)],
        ["allow", "not_granted"]
    );
}

#[test]
fn options_are_judged_however_git_is_asked_to_read_them() {
    let policy = policy(GIT, "allow = [\"git:@write\"]");
    let with =
        |asked| post(&(packets(&[&format!("{ID} {ID} refs/heads/a\0{asked}")]) + &packets(&["ci.skip"])));
    assert_outcomes(
        &policy,
        "not_granted",
        ["push-options=1", "a\tpush-options\n", "push-options\0x"].map(with),
    );
}

#[test]
fn what_cannot_be_parsed_is_refused() {
    let policy = policy(GIT, "allow = [\"git:@write\"]");
    let names = ["HEAD", "main", "refs/heads/a/../main", "refs/heads//main", "refs/heads/a\n"];
    assert_outcomes(&policy, "request_ambiguous", names.map(|name| push(&[(ID, &format!("{name}\n"))])));
    assert_outcomes(
        &policy,
        "request_ambiguous",
        ["", "00", "0001", "+0ff", "0008abcd", &packets(&["push-cert\0"])].map(post),
    );
}

#[test]
fn the_command_list_is_found_however_the_body_is_cut() {
    let head = packets(&[&format!("shallow {ID}\n"), &format!("{NONE} {ID} refs/heads/a\0 report-status")]);
    let body = format!("{head}PACK...");
    for cut in 0..=body.len() {
        let length = Push::parse(&body.as_bytes()[..cut]).unwrap().map(|push| push.length);
        assert_eq!(length, (cut >= head.len()).then_some(head.len()));
    }
}
