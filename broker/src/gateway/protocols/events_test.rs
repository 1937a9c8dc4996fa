use super::*;

#[test]
fn events_are_the_same_however_the_stream_is_cut() {
    let stream =
        "\u{feff}data:{\r\ndata: }\r\nid: 1\r\n\r\n: ping\n\nevent: message\rdata: b\r\rdata: unfinished";
    for size in 1..stream.len() {
        let (mut events, mut out) = (Events::default(), Vec::new());
        for chunk in stream.as_bytes().chunks(size) {
            events.feed(chunk).into_iter().for_each(|event| event.write_to(&mut out));
        }
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "id: 1\ndata: {\ndata: }\n\n: ping\n\nevent: message\ndata: b\n\n"
        );
        assert_eq!(events.held(), "data: unfinished".len());
    }
}
