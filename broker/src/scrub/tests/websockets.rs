use std::io;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::task::JoinHandle;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use super::*;
use crate::scrub::relay_websocket;

/// The agent's end, the upstream's end, and the relay between them.
fn relayed() -> (DuplexStream, DuplexStream, JoinHandle<io::Result<(u64, u64)>>) {
    let ((agent, agent_side), (upstream, upstream_side)) = (duplex(1 << 20), duplex(777));
    (
        agent,
        upstream,
        tokio::spawn(async {
            relay_websocket(agent_side, upstream_side, Some(scrubber(KEY)), &mut false).await
        }),
    )
}

#[tokio::test]
async fn messages_are_masked_across_fragments_with_control_frames_between() {
    let (agent, upstream, _relay) = relayed();
    let mut agent = WebSocketStream::from_raw_socket(agent, Role::Client, None).await;
    let mut upstream = WebSocketStream::from_raw_socket(upstream, Role::Server, None).await;
    for (padding, size) in
        [(0, 1), (0, 200), (100, 110), (1500, 1510), (3000, 7), (70_000, 70_010), (70_000, 99_999)]
    {
        let text = format!("{}{KEY}é", "x".repeat(padding));
        let pieces = cut(text.as_bytes(), &[size]);
        for (index, piece) in pieces.iter().enumerate() {
            let opcode = OpCode::Data(if index == 0 { Data::Text } else { Data::Continue });
            if index + 1 == pieces.len() {
                upstream.send(Message::Pong(KEY.into())).await.unwrap();
            }
            let frame = Frame::message(piece.to_vec(), opcode, index + 1 == pieces.len());
            upstream.send(Message::Frame(frame)).await.unwrap();
        }
        assert_eq!(agent.next().await.unwrap().unwrap(), Message::Pong(stars(KEY).into()));
        assert_eq!(agent.next().await.unwrap().unwrap(), Message::text(text.replace(KEY, &stars(KEY))));
    }
    upstream.send(Message::binary(Vec::new())).await.unwrap();
    assert_eq!(agent.next().await.unwrap().unwrap(), Message::binary(Vec::new()));
    agent.send(Message::text("hello")).await.unwrap();
    assert_eq!(upstream.next().await.unwrap().unwrap(), Message::text("hello"));
}

#[tokio::test]
async fn either_side_may_finish_sending_first() {
    let (mut agent, mut upstream, relay) = relayed();
    agent.write_all(b"abc").await.unwrap();
    agent.shutdown().await.unwrap();
    assert_eq!(upstream.read_to_end(&mut Vec::new()).await.unwrap(), 3);
    upstream.write_all(b"\x81\x02hi").await.unwrap();
    upstream.shutdown().await.unwrap();
    let mut got = Vec::new();
    agent.read_to_end(&mut got).await.unwrap();
    assert_eq!((got.as_slice(), relay.await.unwrap().unwrap()), (&b"\x81\x02hi"[..], (3, 4)));
}

#[tokio::test]
async fn frames_that_cannot_be_searched_end_the_connection() {
    // Compressed, masked, a continuation of nothing, a long ping, a negative length, and a message cut short.
    let huge = b"\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff";
    for frame in
        [&b"\xc1\x02hi"[..], b"\x81\x82keyshi", b"\x80\x02hi", b"\x89\x7e\x01\x00", huge, b"\x01\x02hi"]
    {
        let (mut agent, mut upstream, relay) = relayed();
        upstream.write_all(frame).await.unwrap();
        upstream.shutdown().await.unwrap();
        assert!(relay.await.unwrap().is_err());
        assert_eq!(agent.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    }
}
