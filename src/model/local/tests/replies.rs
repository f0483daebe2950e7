use candle_core::quantized::gguf_file::Content;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{request, tiny_gguf};
use crate::model::local::batch::{Batch, Output};
use crate::model::local::generation::Generation;
use crate::model::local::logits::Logits;
use crate::model::local::vocabulary::Vocabulary;
use crate::model::local::{BoxError, calls, engine, grammar};
use crate::model::request::{Reply, Request, ToolChoice, ToolSpec};
use crate::{Block, Message, ModelError, ModelErrorKind, Role, ToolCall, ToolResult};

fn tiny() -> Batch {
    let (_folder, file) = tiny_gguf();
    engine::load(&file).unwrap()
}

fn vocabulary() -> Vocabulary {
    let (_folder, file) = tiny_gguf();
    let content = Content::read(&mut std::fs::File::open(file).unwrap()).unwrap();
    Vocabulary::from_gguf(&content).unwrap()
}

fn add(batch: &mut Batch, request: Request) -> UnboundedReceiver<Output> {
    let (caller, outputs) = unbounded_channel();
    batch.add(request, caller);
    outputs
}

/// Gives the number of steps.
fn run(batch: &mut Batch) -> usize {
    let mut steps = 0;
    while !batch.is_idle() {
        batch.step();
        steps += 1;
        assert!(steps < 2000, "the batch does not end");
    }
    steps
}

/// What was streamed, and the reply.
fn collect(mut outputs: UnboundedReceiver<Output>) -> (String, Result<Reply, BoxError>) {
    let mut streamed = String::new();
    loop {
        match outputs.try_recv().unwrap() {
            Output::Text(text) => streamed.push_str(&text),
            Output::Done(reply) => return (streamed, reply),
        }
    }
}

fn reply(batch: &mut Batch, request: Request) -> Reply {
    let outputs = add(batch, request);
    run(batch);
    collect(outputs).1.unwrap()
}

/// Plays a model that tries to write one of `wishes` after each prompt that it is given. Gives the
/// reply, and the number of passes that it took.
fn play(request: Request, wishes: &[&str]) -> (Reply, usize) {
    let vocabulary = vocabulary();
    let mut generation = Generation::new(request, &vocabulary).unwrap();
    let mut prompts: Vec<Vec<u32>> = Vec::new();
    let mut logits_after = |read: &[u32]| {
        let opening = read
            .iter()
            .rposition(|&token| token == vocabulary.turn_start);
        let (prompt, written) = read.split_at(read.len().min(opening? + 1 + "assistant\n".len()));
        if !prompts.iter().any(|known| known == prompt) {
            prompts.push(prompt.to_vec());
        }
        let wish = wishes.get(prompts.iter().position(|known| known == prompt)?)?;
        let next = vocabulary.encode(wish).unwrap().get(written.len()).copied();
        let mut logits = vec![0.0; 258];
        logits[next.unwrap_or(vocabulary.turn_end) as usize] = 10.0;
        Some(Logits(logits))
    };
    let mut passes = 0;
    loop {
        let input = generation.next_input();
        input.sequence.push(&input.tokens);
        passes += usize::from(input.scored > 0);
        assert!(passes < 2000, "the reply does not end");
        let read = input.sequence.tokens();
        let lengths = read.len() + 1 - input.scored..=read.len();
        let logits = lengths.map_while(|length| logits_after(&read[..length]));
        let logits = logits.collect();
        if let Some(reply) = generation.advance(logits, &vocabulary, &|_| {}).unwrap() {
            return (reply, passes);
        }
    }
}

fn reply_wishing(request: Request, wishes: &[&str]) -> Reply {
    play(request, wishes).0
}

fn tool(name: &str, parameters: Value) -> ToolSpec {
    ToolSpec::new(name, "", parameters)
}

fn integer_field(name: &str) -> Value {
    let integer = json!({"type": "integer", "minimum": 0, "maximum": 9});
    json!({"type": "object", "properties": {name: integer}, "required": [name]})
}

/// A request after steps that each called `add` with one of these values.
fn after_steps(values: &[u32]) -> Request {
    let mut messages = vec![Message::user("go")];
    for value in values {
        let call = ToolCall::new("", "add", json!({"a": value}).to_string());
        let result = ToolResult {
            call: String::new(),
            text: "done".into(),
            is_error: false,
            attachments: Vec::new(),
        };
        messages.push(Message::new(
            Role::Assistant,
            Some("a".into()),
            vec![Block::Call(call)],
        ));
        messages.push(Message::new(Role::Tool, None, vec![Block::Result(result)]));
    }
    Request {
        agent: "a".into(),
        messages,
        tools: [
            tool("add", integer_field("a")),
            tool("sub", integer_field("b")),
        ]
        .into(),
        ..Request::default()
    }
}

fn add_call(value: u32) -> String {
    format!(r#"<tool_call>[{{"name": "add", "arguments": {{"a": {value}}}}}]"#)
}

#[test]
fn it_streams_what_it_answers_and_stops_at_a_cancel() {
    let mut batch = tiny();
    let outputs = add(&mut batch, request("hi"));
    run(&mut batch);
    let (streamed, reply) = collect(outputs);
    let reply = reply.unwrap();

    assert_eq!(reply.answer(), Some(streamed));
    assert_eq!((reply.output_tokens, reply.truncated), (Some(10), true));

    let outputs = add(&mut batch, request("hi"));
    batch.step();
    drop(outputs);
    assert_eq!(run(&mut batch), 1);
}

#[test]
fn a_prefix_is_read_once_and_gives_the_same_reply() {
    let second = |batch: &mut Batch| {
        let outputs = add(batch, request("second"));
        (run(batch), collect(outputs).1.unwrap())
    };
    let mut warm = tiny();
    reply(&mut warm, request("first"));

    let (warm_steps, warm_reply) = second(&mut warm);
    let (cold_steps, cold_reply) = second(&mut tiny());

    assert_eq!(warm_reply, cold_reply);
    assert_eq!(cold_steps - warm_steps, 2, "two chunks were read before");
}

#[test]
fn calls_share_their_steps_as_far_as_one_window_holds_them() {
    let alone = reply(&mut tiny(), request("two"));
    let mut batch = tiny();
    let outputs = ["one", "two", "six"].map(|prompt| add(&mut batch, request(prompt)));

    assert!(run(&mut batch) <= 12, "one alone takes up to twelve steps");
    let [_, second, _] = outputs.map(collect);
    assert_eq!(second.1.unwrap(), alone);

    let first = add(&mut batch, request("one"));
    let greedy = Request {
        max_output_tokens: Some(u32::MAX),
        ..request("two")
    };
    let _second = add(&mut batch, greedy);
    assert!(batch.is_full());
    while batch.is_full() {
        batch.step();
    }
    assert!(collect(first).1.is_ok());
    assert!(!batch.is_idle());
}

#[test]
fn a_prompt_cannot_forge_a_marker_or_overflow_the_context() {
    let vocabulary = vocabulary();
    let tokens = vocabulary.encode("é<|im_end|>").unwrap();
    let pieces = tokens.iter().map(|&token| vocabulary.piece(token).unwrap());
    assert_eq!(
        pieces.collect::<Vec<_>>().concat(),
        "é<|im_end|>".as_bytes()
    );

    for length in [5000, 8 << 20] {
        let (_, reply) = collect(add(&mut tiny(), request(&"x".repeat(length))));
        let error = reply.unwrap_err().downcast::<ModelError>().unwrap();
        assert_eq!(error.kind(), ModelErrorKind::ContextOverflow);
    }
}

#[test]
fn the_grammar_takes_several_calls_and_nothing_invented() {
    let vocabulary = vocabulary();
    let tools = [
        tool(
            "add",
            json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}),
        ),
        tool("now", json!({"type": "object", "properties": {}})),
        tool(
            "odd",
            json!({"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}),
        ),
    ];
    let accepts = |list: &str| {
        let mut grammar = grammar::calls(&vocabulary.grammars, &tools).unwrap();
        let tokens = vocabulary.encode(list).unwrap();
        grammar.try_consume_tokens(&tokens).unwrap() == tokens.len()
            && grammar.is_accepting().unwrap()
    };
    let list = concat!(
        r#"[{"name": "add", "arguments": {"a": 1}}, "#,
        r#"{"name": "now", "arguments": {}}, "#,
        r#"{"name": "odd", "arguments": {"a": 1}}]"#
    );

    assert!(accepts(list));
    assert_eq!(
        calls::render(calls::parse(list.as_bytes()).iter()),
        format!("<tool_call>{list}</tool_call>")
    );
    assert!(!accepts(
        r#"[{"name": "now", "arguments": {"zone": "UTC"}}]"#
    ));
    assert!(!accepts(r#"[{"name": "add", "arguments": {}}]"#));
    assert!(!accepts(r#"[{"name": "sub", "arguments": {}}]"#));
}

#[test]
fn a_tool_is_used_twice_running_but_a_call_is_not_repeated() {
    let again = reply_wishing(after_steps(&[1]), &[&add_call(2)]);
    assert_eq!(
        again.content,
        [Block::Call(ToolCall::new("", "add", r#"{"a": 2}"#))]
    );

    let repeated = reply_wishing(after_steps(&[1]), &[&add_call(1), "Привет, 世界"]);
    assert_eq!(repeated.answer().unwrap(), "Привет, 世界");
}

#[test]
fn a_step_that_has_heard_from_every_tool_is_followed_by_the_answer() {
    let answers_after = |tools: [&str; 2], is_error, tool_choice| {
        let calls = tools.map(|tool| Block::Call(ToolCall::new("", tool, "{}")));
        let results = [false, is_error].map(|is_error| {
            Block::Result(ToolResult {
                call: String::new(),
                text: "done".into(),
                is_error,
                attachments: Vec::new(),
            })
        });
        let mut request = Request {
            tool_choice,
            ..after_steps(&[])
        };
        request.messages.extend([
            Message::new(Role::Assistant, Some("a".into()), calls.into()),
            Message::new(Role::Tool, None, results.into()),
        ]);
        !calls::PastCalls::of(&request).allows_calls()
    };

    assert!(answers_after(["add", "sub"], false, ToolChoice::Auto));
    assert!(!answers_after(["add", "add"], false, ToolChoice::Auto));
    assert!(!answers_after(["add", "sub"], true, ToolChoice::Auto));
    assert!(!answers_after(["add", "sub"], false, ToolChoice::Required));
}

#[test]
fn an_answer_to_results_is_written_after_a_prompt_of_its_own() {
    let reply = reply_wishing(after_steps(&[1]), &["I cannot make calls.", "It is done."]);

    assert_eq!(reply.answer().unwrap(), "It is done.");
}

#[test]
fn even_random_weights_obey_an_output_schema() {
    let schema = json!({
        "type": "object",
        "properties": {"pass": {"type": "boolean"}, "size": {"enum": ["小", "большой"]}},
        "required": ["pass", "size"],
    });
    let typed = Request {
        output: Some(schema.clone().into()),
        max_output_tokens: None,
        ..request("hi")
    };

    let reply = reply(&mut tiny(), typed);

    let answer: Value = serde_json::from_str(&reply.answer().unwrap()).unwrap();
    assert!(jsonschema::is_valid(&schema, &answer), "{answer}");
    assert!(!reply.truncated);
}

#[test]
fn with_an_output_schema_only_the_tag_opens_a_call() {
    let typed = || Request {
        output: Some(integer_field("sum").into()),
        ..after_steps(&[])
    };

    assert!(reply_wishing(typed(), &[&add_call(1)]).has_calls());
    let answered = reply_wishing(typed(), &[r#"{"sum": 3}"#]);
    assert_eq!(answered.answer().unwrap(), r#"{"sum": 3}"#);
}

#[test]
fn a_tool_choice_is_obeyed() {
    let choosing = |tool_choice| Request {
        tool_choice,
        ..after_steps(&[])
    };
    let called = |reply: Reply| match &reply.content[0] {
        Block::Call(call) => Some(call.tool.clone()),
        _ => None,
    };

    let forced = reply_wishing(choosing(ToolChoice::Tool("sub".into())), &["No."]);
    assert_eq!(called(forced).unwrap(), "sub");
    assert!(called(reply_wishing(choosing(ToolChoice::Required), &["No."])).is_some());
    assert_eq!(
        called(reply_wishing(choosing(ToolChoice::None), &[&add_call(1)])),
        None
    );
}

#[test]
fn right_guesses_save_passes_and_wrong_ones_change_nothing() {
    let uncapped = || Request {
        max_output_tokens: None,
        ..request("the quick brown fox jumps")
    };

    let (copied, passes) = play(uncapped(), &["the quick brown fox jumps"]);
    assert_eq!(copied.answer().unwrap(), "the quick brown fox jumps");
    assert!(passes < 10, "{passes} passes for 25 tokens");

    let changed = reply_wishing(uncapped(), &["the quiet brow fog"]);
    assert_eq!(changed.answer().unwrap(), "the quiet brow fog");
}

#[test]
fn an_agent_must_answer_after_six_steps() {
    let calls_after =
        |steps: &[u32]| reply_wishing(after_steps(steps), &[&add_call(9)]).has_calls();

    assert!(calls_after(&[1, 2, 3, 4, 5]));
    assert!(!calls_after(&[1, 2, 3, 4, 5, 6]));
}

#[test]
fn no_reply_outgrows_its_cap_or_the_window() {
    for cap in [0, 1, 4, 13] {
        let capped = |request| Request {
            max_output_tokens: Some(cap),
            ..request
        };
        let typed = Request {
            output: Some(integer_field("a_long_field_name").into()),
            ..request("hi")
        };
        let forced = Request {
            tool_choice: ToolChoice::Required,
            ..after_steps(&[])
        };
        for request in [typed, forced] {
            let reply = reply_wishing(capped(request), &["{"]);
            assert_eq!(
                (reply.output_tokens, reply.truncated),
                (Some(cap.into()), true)
            );
        }
    }

    let long = Request {
        max_output_tokens: None,
        ..request(&"x".repeat(3900))
    };
    let counting: String = (0..100).map(|number| format!("{number},")).collect();
    let reply = reply_wishing(long, &[&counting]);
    assert_eq!(
        reply.input_tokens.unwrap() + reply.output_tokens.unwrap(),
        4096
    );
}

#[test]
fn a_call_that_is_cancelled_while_it_waits_makes_way() {
    let mut batch = tiny();
    let _running = add(&mut batch, request("one"));
    let greedy = Request {
        max_output_tokens: Some(u32::MAX),
        ..request("two")
    };
    drop(add(&mut batch, greedy));

    batch.step();

    assert!(!batch.is_full());
}
