use greenroom::model::Reply;
use greenroom::policy::Guardrail;
use greenroom::server::Server;
use greenroom::store::Memory;
use greenroom::testing::{Gate, Scripted};
use greenroom::{Agent, Limits, ModelError, ModelErrorKind};
use serde_json::{Value, json};

use super::{Client, read_until, send, types};
use crate::support::*;

async fn serve(runtime: &greenroom::Runtime) -> Client {
    Client::of(
        Server::new(runtime.clone())
            .no_token()
            .max_body_bytes(1000)
            .router(),
    )
    .await
}

fn prompt(text: &str) -> Value {
    json!({"prompt": text})
}

#[tokio::test]
async fn a_run_outlives_its_connection_and_its_events_go_on_after_the_last_id() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", behind(&gate, "X."))
        .on("lead", "Done.");
    let client = serve(&start(&model, [lead(&["x"])]).await).await;
    let stream = client
        .post("/v1/threads/t/runs", prompt("Go."))
        .header("accept", "text/event-stream")
        .send()
        .await
        .unwrap();
    assert_eq!(stream.headers()["x-accel-buffering"], "no");
    let first = read_until(stream, "tool_called").await;
    let (id, run) = (
        &first.last().unwrap().0,
        format!("/v1/threads/t/runs/{}", first[0].1["run"].as_str().unwrap()),
    );
    assert_eq!(send(client.get(&run)).await.1["status"], "running");
    gate.open();

    assert_eq!(
        send(client.get(&format!("{run}?wait=true"))).await.1["text"],
        "Done."
    );
    let follow = async |id: &str| {
        client
            .get(&format!("{run}/events"))
            .header("last-event-id", id)
            .send()
            .await
            .unwrap()
    };
    let rest = read_until(follow(id).await, "").await;
    assert_eq!(
        types(&first),
        "run_started agent_started prompted model_replied tool_called"
    );
    assert_eq!(
        types(&rest),
        "agent_started text model_replied agent_finished tool_finished text model_replied \
         agent_finished run_finished"
    );
    assert_eq!(follow(&rest.last().unwrap().0).await.status(), 204);
    let history = send(client.get(&format!(
        "/v1/threads/t/histories/{}",
        rest[0].1["invocation"].as_str().unwrap()
    )))
    .await
    .1;
    assert_eq!(history[1]["content"], json!([{"text": "X."}]));
}

#[tokio::test]
async fn after_a_restart_a_reader_is_told_to_start_over_and_gets_the_journal_and_then_the_rest() {
    let (store, gate) = (Memory::new(), Gate::new());
    let model = Scripted::new()
        .on("a", calls(&["work"]))
        .on("a", behind(&gate, "lost"))
        .on("a", "Done.");
    let open = async || {
        builder(
            &model,
            [Agent::new("a").tool(Counter::default().tool("work"))],
        )
        .store(store.clone())
        .start()
        .await
        .unwrap()
    };
    let first = open().await;
    let (status, standing) = send(
        serve(&first)
            .await
            .post("/v1/threads/t/runs", prompt("Go.")),
    )
    .await;
    gate.reached(1).await;
    first.shutdown().await;

    let client = serve(&open().await).await;
    let again = client
        .get(&format!(
            "/v1/threads/t/runs/{}/events",
            standing["run"].as_str().unwrap()
        ))
        .header("last-event-id", "old-3");
    let events = read_until(again.send().await.unwrap(), "").await;

    assert!(
        status == 202
            && types(&events).starts_with(
                "reset run_started agent_started prompted model_replied tool_called tool_finished"
            )
    );
    assert_eq!(
        (
            types(&events).matches("text").count(),
            &events.last().unwrap().1["text"]
        ),
        (1, &json!("Done."))
    );
}

#[tokio::test]
async fn a_run_is_steered_killed_approved_and_cancelled_and_each_answer_fits_the_openapi_document()
{
    let (gate, sent) = (Gate::new(), Counter::default());
    let model = Scripted::new()
        .on("a", behind(&gate, "lost"))
        .always("a", calls(&["send"]));
    let client = serve(
        &start(
            &model,
            [Agent::new("a").tool(sent.tool("send").needs_approval())],
        )
        .await,
    )
    .await;
    let document = send(client.get("/openapi.json")).await.1;
    let checked = async |method: &str, route: &str, id: &str, body: Value| {
        let path = route.replace("{thread}", "t").replace("{id}", id);
        let (status, answer) = send(if method == "get" {
            client.get(&path)
        } else {
            client.post(&path, body)
        })
        .await;
        let response = &document["paths"][route.split('?').next().unwrap()][method]["responses"]
            [status.to_string()];
        assert!(response.is_object(), "{route}: {status} {answer}");
        let mut schema = response["content"]["application/json"]["schema"].clone();
        schema["components"] = document["components"].clone();
        jsonschema::validate(&schema, &answer).unwrap();
        answer
    };
    let read = async |route, id: &str| checked("get", route, id, Value::Null).await;

    let run = checked("post", "/v1/threads/{thread}/runs", "", prompt("Go.")).await["run"]
        .as_str()
        .unwrap()
        .to_owned();
    gate.reached(1).await;
    assert_eq!(
        read("/v1/threads/{thread}/actors", "").await[1]["activity"],
        "thinking"
    );
    checked(
        "post",
        "/v1/threads/{thread}/steer",
        "",
        json!({"message": "Quick."}),
    )
    .await;
    checked(
        "post",
        "/v1/threads/{thread}/kill",
        "",
        json!({"agent": "a"}),
    )
    .await;
    let waiting = read("/v1/threads/{thread}/runs/{id}?wait=true", &run).await;
    assert_eq!(
        read("/v1/approvals", "").await[0]["id"],
        waiting["approvals"][0]["id"]
    );
    let approval = waiting["approvals"][0]["id"].as_str().unwrap();
    let next = checked(
        "post",
        "/v1/threads/{thread}/approvals/{id}?wait=true",
        approval,
        json!({"approved": true}),
    )
    .await;
    assert_eq!(
        (&next["status"], &next["usage"]["model_calls"], sent.count()),
        (&json!("waiting"), &json!(2), 1)
    );
    checked(
        "post",
        "/v1/threads/{thread}/runs/{id}/cancel",
        &run,
        Value::Null,
    )
    .await;

    assert_eq!(
        read("/v1/threads/{thread}/runs/{id}?wait=true", &run).await["status"],
        "cancelled"
    );
    assert_eq!(
        read("/v1/threads/{thread}", "").await["messages"][1]["content"][0]["text"],
        "Quick."
    );
    for route in ["/v1/threads", "/v1/threads/{thread}/events", "/v1/team"] {
        read(route, "").await;
    }
    assert_eq!(
        send(client.request(reqwest::Method::DELETE, "/v1/threads/t"))
            .await
            .0,
        204
    );
    assert_eq!(
        send(client.get(&format!("/v1/threads/t/runs/{run}")))
            .await
            .0,
        404
    );
}

#[tokio::test]
async fn bad_input_and_overload_get_their_status_and_their_cause() {
    let model = Scripted::new().always("a", hangs());
    let runtime = builder(&model, [Agent::new("a")])
        .limits(Limits::default().runs(2))
        .start()
        .await
        .unwrap();
    let (client, runs) = (serve(&runtime).await, "/v1/threads/t/runs");
    assert_eq!(send(client.post(runs, prompt("Go."))).await.0, 202);
    for (request, status, cause) in [
        (
            client.post(runs, json!({"promt": "x"})),
            400,
            "unknown field `promt`",
        ),
        (
            client.post(runs, json!({"prompt": 1})),
            400,
            "prompt: invalid type",
        ),
        (client.post(runs, prompt(" ")), 400, "the prompt is empty"),
        (client.post(runs, json!(["x"])), 400, "a JSON object"),
        (client.post(runs, Value::Null).body("{"), 400, "EOF"),
        (
            client.post(runs, json!({"prompt": "x", "attachments": ["!"]})),
            400,
            "not base64",
        ),
        (
            client.request(reqwest::Method::POST, runs).body("prompt=x"),
            400,
            "Content-Type",
        ),
        (
            client.post("/v1/threads/%00/runs", prompt("x")),
            400,
            "a thread id must be",
        ),
        (client.get("/v1/threads?limit=x"), 400, "limit"),
        (client.get("/v1/threads/t/runs/x"), 404, "has no run `x`"),
        (
            client.get("/v1/threads/t/histories/x"),
            404,
            "there is no invocation `x`",
        ),
        (
            client.post("/v1/threads/t/approvals/x", json!({"approved": true})),
            404,
            "`x`",
        ),
        (client.get("/v1/thread"), 404, "no such route"),
        (client.get(runs), 405, "another method"),
        (
            client.post(runs, json!({"prompt": "x", "if_busy": "refuse"})),
            409,
            "is busy",
        ),
        (
            client.post(runs, prompt(&"x".repeat(2000))),
            413,
            "the limit of 1000 bytes",
        ),
    ] {
        let (given, fault) = send(request).await;
        assert!(
            given == status && fault["error"]["message"].as_str().unwrap().contains(cause),
            "{given} {fault}"
        );
    }
    let queued = send(client.post(runs, prompt("Queued."))).await.1;
    let overloaded = client
        .post(runs, prompt("One too many."))
        .send()
        .await
        .unwrap();
    assert!(overloaded.status() == 429 && overloaded.headers().contains_key("retry-after"));

    let cancel = |run: &str| client.post(&format!("/v1/threads/t/runs/{run}/cancel"), Value::Null);
    assert_eq!(
        [
            send(cancel("x")).await.0,
            send(cancel(queued["run"].as_str().unwrap())).await.0
        ],
        [404, 204]
    );

    assert_eq!(send(client.get("/ready")).await.0, 200);
    runtime.shutdown().await;
    let closed = client.post(runs, prompt("Late.")).send().await.unwrap();
    assert!(closed.status() == 503 && closed.headers().contains_key("retry-after"));
    assert_eq!(
        [
            send(client.get("/ready")).await.0,
            send(client.get("/health")).await.0
        ],
        [503, 200]
    );
}

#[tokio::test]
async fn a_body_of_very_many_small_values_is_refused_and_a_long_text_is_not() {
    let runtime = start(&Scripted::new().always("a", "Hello."), [Agent::new("a")]).await;
    let client = Client::of(Server::new(runtime).no_token().router()).await;
    let ask = |context: Value| {
        send(client.post(
            "/v1/threads/t/runs",
            json!({"prompt": "Go.", "context": context}),
        ))
    };
    let many = json!(vec![json!({"a": 0}); 60_000]);

    let (status, fault) = ask(many.clone()).await;

    assert_eq!(status, 413);
    assert_has(&fault["error"]["message"], "more than 100000 JSON values");
    assert!([200, 202].contains(&ask(many.to_string().into()).await.0));
}

#[tokio::test]
async fn the_loser_of_two_decisions_and_any_later_one_get_409() {
    let sent = Counter::default();
    let model = Scripted::new().on("a", calls(&["send"])).on("a", "Done.");
    let client = serve(
        &start(
            &model,
            [Agent::new("a").tool(sent.tool("send").needs_approval())],
        )
        .await,
    )
    .await;
    let waiting = send(client.post("/v1/threads/t/runs?wait=true", prompt("Go.")))
        .await
        .1;
    let path = format!(
        "/v1/threads/t/approvals/{}?wait=true",
        waiting["approvals"][0]["id"].as_str().unwrap()
    );
    let decide = async |approved| {
        send(client.post(&path, json!({"approved": approved})))
            .await
            .0
    };

    let (yes, no) = tokio::join!(decide(true), decide(false));

    assert!(
        [(200, 409, 1), (409, 200, 0)].contains(&(yes, no, sent.count())),
        "{yes} {no}"
    );
    assert_eq!([decide(true).await, decide(false).await], [409, 409]);
}

#[tokio::test]
async fn a_subagent_that_has_not_replied_yet_has_an_empty_history() {
    let gate = Gate::new();
    let model = Scripted::new()
        .on("lead", asks(&["x"]))
        .on("x", behind(&gate, "X."));
    let client = serve(&start(&model, [lead(&["x"])]).await).await;
    send(client.post("/v1/threads/t/runs", prompt("Go."))).await;
    gate.reached(1).await;

    let actors = send(client.get("/v1/threads/t/actors")).await.1;
    let path = format!(
        "/v1/threads/t/histories/{}",
        actors[2]["invocation"].as_str().unwrap()
    );

    assert_eq!(send(client.get(&path)).await, (200, json!([])));
}

#[tokio::test]
async fn a_chat_clients_history_reaches_the_named_agent_through_its_guardrails() {
    let model = Scripted::new()
        .on("b", Reply::text("Wait.").and_call("work", json!({})))
        .on("b", "Done.");
    let model = model.on("b", ModelError::new(ModelErrorKind::Auth, "no key"));
    let guarded = Agent::new("b")
        .tool(Counter::default().tool("work"))
        .middleware(Guardrail::keywords("topics", ["casino"]).unwrap());
    let client = serve(&start(&model, [Agent::new("a"), guarded]).await).await;
    let messages = [
        ("user", "A casino?"),
        ("assistant", "No."),
        ("user", "Hello."),
    ]
    .map(|(role, content)| json!({"role": role, "content": content}));
    let chat = |stream, messages: &[Value]| {
        client.post(
            "/v1/chat/completions",
            json!({"model": "b", "messages": messages, "stream": stream}),
        )
    };

    let chunks = read_until(chat(true, &messages).send().await.unwrap(), "").await;

    let text: String = chunks
        .iter()
        .filter_map(|(_, chunk)| chunk["choices"][0]["delta"]["content"].as_str())
        .collect();
    assert_eq!(
        (&*text, said(&model.requests()[0])),
        ("Wait.\n\nDone.", vec!["No.".into(), "Hello.".into()])
    );
    assert_eq!(
        send(chat(false, &messages[..1])).await.1["choices"][0]["finish_reason"],
        "content_filter"
    );
    assert_eq!(
        [
            send(chat(false, &messages)).await.0,
            send(chat(false, &messages[..2])).await.0
        ],
        [502, 400]
    );
}

#[tokio::test]
async fn a_repeated_request_gets_its_events_once_and_one_that_is_turned_away_can_be_read() {
    let guarded = Agent::new("a").middleware(Guardrail::keywords("topics", ["casino"]).unwrap());
    let client = serve(&start(&Scripted::new().on("a", "Hello."), [guarded]).await).await;
    for _ in 0..3 {
        let request = client.post("/v1/threads/t/runs", json!({"prompt": "Go.", "key": "k"}));
        let events = types(
            &read_until(
                request
                    .header("accept", "text/event-stream")
                    .send()
                    .await
                    .unwrap(),
                "",
            )
            .await,
        );
        assert_eq!(
            ["run_started", "model_replied", "run_finished"]
                .map(|kind| events.matches(kind).count()),
            [1; 3]
        );
    }

    let blocked = send(client.post("/v1/threads/new/runs", prompt("A casino?")))
        .await
        .1;
    let path = format!(
        "/v1/threads/new/runs/{}?wait=true",
        blocked["run"].as_str().unwrap()
    );
    assert_eq!(send(client.get(&path)).await.1["status"], "stopped");
}

#[tokio::test]
async fn a_chat_that_a_shutdown_cuts_off_is_not_to_be_sent_again() {
    let gate = Gate::new();
    let runtime = start(
        &Scripted::new().on("a", behind(&gate, "lost")),
        [Agent::new("a")],
    )
    .await;
    let client = serve(&runtime).await;
    let chat = client.post(
        "/v1/chat/completions",
        json!({"model": "a", "messages": [{"role": "user", "content": "Go."}]}),
    );

    let (response, ()) = tokio::join!(chat.send(), async {
        gate.reached(1).await;
        runtime.shutdown().await;
    });

    assert_eq!(response.unwrap().headers()["x-should-retry"], "false");
}

#[tokio::test]
async fn a_run_that_a_shutdown_cuts_off_is_interrupted_and_its_readers_are_to_come_back() {
    let gate = Gate::new();
    let runtime = start(
        &Scripted::new().on("a", behind(&gate, "lost")),
        [Agent::new("a")],
    )
    .await;
    let client = serve(&runtime).await;
    let run = send(client.post("/v1/threads/t/runs", prompt("Go.")))
        .await
        .1["run"]
        .take();
    let run = |rest| {
        client.get(&format!(
            "/v1/threads/t/runs/{}{rest}",
            run.as_str().unwrap()
        ))
    };
    let events = run("/events").send().await.unwrap();
    gate.reached(1).await;

    runtime.shutdown().await;

    assert!(!types(&read_until(events, "").await).contains("run_finished"));
    assert_eq!(send(run("?wait=true")).await.1["status"], "interrupted");
    assert_eq!(send(run("/events")).await.0, 503);
}

#[cfg(feature = "otel")]
#[tokio::test]
async fn the_service_example_rides_out_the_death_of_an_agent_and_of_its_whole_runtime() {
    use greenroom::ractor::Actor;

    use super::TOKEN;
    use super::example::{Supervisor, app, clerk};

    let (store, gate) = (Memory::new(), Gate::new());
    let model = Scripted::new()
        .on("clerk", behind(&gate, "lost"))
        .on("clerk", Reply::call("refund", json!({"order": 7})))
        .on("clerk", "Refunded.");
    let (publisher, mut current) = tokio::sync::watch::channel(None);
    let team = move || builder(&model, [clerk()]).store(store.clone());
    Actor::spawn(
        None,
        Supervisor {
            team,
            token: TOKEN.into(),
            current: publisher,
        },
        (),
    )
    .await
    .unwrap();
    let (client, runtime) = (
        Client::of(app(current.clone())).await,
        current.borrow_and_update().clone().unwrap().0,
    );

    let ((_, waiting), _) = tokio::join!(
        send(
            client
                .post("/v1/threads/t/runs?wait=true", prompt("Refund 7."))
                .bearer_auth(TOKEN)
        ),
        async {
            gate.reached(1).await;
            runtime.kill("t", "clerk")
        }
    );
    runtime.cell().kill();
    current.changed().await.unwrap();

    let decide = format!(
        "/v1/threads/t/approvals/{}?wait=true",
        waiting["approvals"][0]["id"].as_str().unwrap()
    );
    assert_eq!(
        send(
            client
                .post(&decide, json!({"approved": true}))
                .bearer_auth(TOKEN)
        )
        .await
        .1["text"],
        "Refunded."
    );
}
