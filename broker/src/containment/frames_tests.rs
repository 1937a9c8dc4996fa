use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use super::Frames;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn messages_are_recovered_however_the_stream_is_cut(
        sent in vec((prop_oneof![0..300usize, 65_530..65_540usize], any::<Option<[u8; 4]>>()), 1..4),
        cut in 1..2000usize,
    ) {
        let (mut wire, mut expected) = (Vec::new(), Vec::new());
        for (length, mask) in sent {
            let payload: Vec<u8> = (0..length).map(|at| at as u8).collect();
            let mut frame = Frame::message(payload.clone(), OpCode::Data(Data::Binary), true);
            frame.header_mut().mask = mask;
            frame.format(&mut wire).unwrap();
            Frame::ping(vec![7; 3]).format(&mut wire).unwrap();
            expected.push(payload);
        }
        let (mut frames, mut seen, mut message) = (Frames::default(), Vec::new(), Vec::new());
        for bytes in wire.chunks(cut) {
            frames.follow(bytes, |piece| {
                if !piece.is_control {
                    message.extend_from_slice(piece.bytes);
                }
                if piece.ends_message {
                    seen.push(std::mem::take(&mut message));
                }
                Ok(())
            }).unwrap();
        }
        prop_assert!(seen == expected);
    }
}
