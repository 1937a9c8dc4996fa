use aws_lc_rs::signature::Ed25519KeyPair;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::audit::signed::checkpoint_statement;

const STRETCH: usize = 4;

fn key() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap()
}

/// Three stretches, each of three records and a checkpoint.
fn export(word: &str) -> Vec<Vec<u8>> {
    let (mut head, mut lines) = (Head::START, Vec::new());
    for seq in 1..=9 {
        let mut line = format!(r#"{{"seq":{seq},"kind":"call","path":"/{word}""#).into_bytes();
        head.seal(&mut line, 0);
        lines.push(line.trim_ascii_end().to_vec());
        if seq % 3 == 0 {
            let signature = key().sign(checkpoint_statement(&head).as_bytes()).as_ref().to_vec();
            lines.push(serde_json::to_vec(&Checkpoint { seq, hash: head.hash().into(), signature }).unwrap());
        }
    }
    lines
}

fn verify(lines: &[Vec<u8>], kept: Option<&Vec<u8>>) -> Result<u64> {
    let mut verifier = Verifier::new(PublicKey::of(&key()));
    if let Some(line) = kept {
        verifier.compare_with(Box::new([Ok(serde_json::from_slice(line)?)].into_iter()))?;
    }
    lines.iter().try_for_each(|line| verifier.read_line(line))?;
    Ok(verifier.finish()?.records)
}

fn records() -> impl Iterator<Item = usize> {
    (0..3 * STRETCH).filter(|index| index % STRETCH != STRETCH - 1)
}

#[test]
fn every_changed_byte_is_found() {
    let whole = export("a");
    assert_eq!(verify(&whole, None).unwrap(), 9);
    for index in records() {
        for byte in 0..whole[index].len() {
            let mut lines = whole.clone();
            lines[index][byte] ^= 1;
            assert!(verify(&lines, None).is_err(), "line {index}, byte {byte}");
        }
    }
}

#[test]
fn every_removal_and_move_is_found() {
    let seqs = |lines: &[Vec<u8>]| Vec::from_iter(lines.iter().filter_map(|line| seq_of(line)));
    for from in records() {
        let mut rest = export("a");
        let record = rest.remove(from);
        assert!(verify(&rest, None).is_err(), "without line {from}");
        for to in 0..=rest.len() {
            let mut lines = rest.clone();
            lines.insert(to, record.clone());
            assert!(seqs(&lines).is_sorted() || verify(&lines, None).is_err(), "line {from} moved to {to}");
        }
    }
}

#[test]
fn a_kept_checkpoint_shows_every_cut_and_a_signed_rewrite() {
    let whole = export("a");
    assert_eq!(verify(&whole, whole.last()).unwrap(), 9);
    assert!((0..whole.len()).all(|length| verify(&whole[..length], whole.last()).is_err()));
    assert!(verify(&export("b"), Some(&whole[STRETCH - 1])).unwrap_err().to_string().contains("rewritten"));
}

#[test]
fn a_repeat_must_say_the_same() {
    let both = [export("a"), export("b")].concat();
    assert!(verify(&both, None).unwrap_err().to_string().contains("two versions"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn repeated_stretches_count_once(shipments in proptest::collection::vec((1..=3usize, any::<bool>()), 0..8)) {
        let (whole, mut received, mut acknowledged) = (export("a"), Vec::new(), 0);
        for (stretches, is_acknowledged) in shipments.into_iter().chain([(3, true)]) {
            let end = whole.len().min(acknowledged + stretches * STRETCH);
            received.extend_from_slice(&whole[acknowledged..end]);
            acknowledged = if is_acknowledged { end } else { acknowledged };
        }
        prop_assert_eq!(verify(&received, whole.last()).unwrap(), 9);
    }
}
