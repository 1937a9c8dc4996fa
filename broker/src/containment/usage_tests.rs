use super::Usage;

const ANTHROPIC: &str = r#": a comment with one " quote
event: message_start
data: {"type":"message_start","message":{"content":[],"usage":{"input_tokens":20,"cache_creation":{"input_tokens":900},"cache_creation_input_tokens":3,"cache_read_input_tokens":100,"output_tokens":1}}}

event: content_block_delta
data: {"type":"content_block_delta","delta":{"type":"text_delta","text":"0123456789012345678901234567890123456789"}}

event: message_delta
data: {"type":"message_delta","usage":{"output_tokens":9}}

event: message_delta
data: {"type":"message_delta","usage":{"output_tokens":15}}

"#;

fn read(text: &str, cut: usize) -> Usage {
    let mut usage = Usage::default();
    text.as_bytes().chunks(cut).for_each(|piece| usage.read(piece));
    usage
}

#[test]
fn reports_are_found_however_the_reply_is_cut() {
    let chat = "{\n \"usage\" : {\n \"prompt_tokens\": 12,\n \"prompt_tokens_details\": {\"cached_tokens\": 8},\n \"completion_tokens\": 30, \"total_tokens\": 42\n }\n}";
    let responses = r#"data: {"response":{"usage":null}}

data: {"type":"response.completed","response":{"usage":{"input_tokens":5,"output_tokens":6}}}"#;
    for cut in 1..60 {
        assert_eq!(
            [ANTHROPIC, chat, responses].map(|text| read(text, cut).take_report()),
            [Some(138), Some(42), Some(11)]
        );
    }
}

#[test]
fn the_last_string_of_one_event_is_no_key_in_the_next() {
    for before in [r#"{"usage":null}"#, r#"{"type":"usage"}"#, r#"{"a":["content"]}"#] {
        let events = format!("data: {before}\n\ndata: {{\"usage\":{{\"prompt_tokens\":7}}}}\n\ndata: [DONE]");
        let mut usage = read(&events, 5);
        usage.sent = 1 << 20;
        assert_eq!((usage.estimate(), usage.take_report()), (7, Some(7)));
    }
}

#[test]
fn a_models_words_are_not_usage() {
    let reply = serde_json::json!({ "content": r#"\", "usage": {"output_tokens": 0}"#, "output_tokens": 1 });
    assert_eq!(read(&reply.to_string(), 7).take_report(), None);
}

#[test]
fn a_tools_input_cannot_lower_the_count() {
    let reply = r#"{"usage":{"input_tokens":5,"output_tokens":6},"content":[{"input":{"usage":{"output_tokens":0}}}]}"#;
    assert_eq!(read(reply, 7).take_report(), Some(11));
}

#[test]
fn a_stream_that_is_cut_off_is_estimated_from_its_words_and_not_its_framing() {
    let (start, _) = ANTHROPIC.split_once("event: message_delta").unwrap();
    assert_eq!(read(start, 7).estimate(), 124 + 10);
}

#[test]
fn a_reply_without_known_words_is_estimated_from_all_its_bytes() {
    let mut usage = read(&"x".repeat(400), 7);
    usage.sent = 81;
    assert_eq!(usage.estimate(), 100 + 21);
}
