//! Runs one script in QuickJS. Its reactions depend on nothing but its setup and the results that it
//! is given, in their order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use rquickjs::context::EvalOptions;
use rquickjs::{Coerced, Context, Ctx, Exception, Function, Module, Object, Promise, Runtime};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::util::excerpt;

/// How much of its thread's stack a script may use.
pub(super) const STACK_BYTES: usize = 4 << 20;
const PRELUDE: &str = include_str!("prelude.js");
/// What a stack trace calls the script.
const FILE_NAME: &str = "code";
/// How far each reading moves the clock, in milliseconds, so that a loop which watches it ends.
const TICK: f64 = 0.001;
const MAX_LOG_LINES: usize = 100;
const MAX_LOG_LINE_BYTES: usize = 64 << 10;

pub(super) struct Setup {
    pub(super) code: String,
    pub(super) tools: Vec<String>,
    pub(super) start: Start,
    pub(super) max_calls: usize,
    pub(super) max_bytes: usize,
}

/// What a script's first step records.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Start {
    /// In milliseconds since the Unix epoch.
    pub(super) time: u64,
    pub(super) seed: u64,
}

pub(super) struct Call {
    pub(super) number: usize,
    pub(super) tool: String,
    /// As JSON.
    pub(super) arguments: String,
}

/// The result of a [`Call`].
pub(super) struct Settled {
    pub(super) call: usize,
    pub(super) text: String,
    pub(super) is_error: bool,
    /// When it was recorded, in milliseconds since the Unix epoch.
    pub(super) at: Option<u64>,
}

/// All that a script has done, from its start or from a result, until it could go no further.
#[derive(Default)]
pub(super) struct Reaction {
    pub(super) calls: Vec<Call>,
    pub(super) log: VecDeque<String>,
    /// What it has returned, or why it has failed.
    pub(super) end: Option<Result<Returned, String>>,
}

pub(super) struct Returned {
    pub(super) text: Option<String>,
    /// How many promises were rejected that the script never looked at.
    pub(super) unhandled: usize,
}

impl Reaction {
    pub(super) fn failure(fault: String) -> Self {
        Self {
            end: Some(Err(fault)),
            ..Self::default()
        }
    }
}

/// What the functions that the prelude is given share.
struct Host {
    reaction: RefCell<Reaction>,
    now: Cell<f64>,
    random: Cell<u64>,
    calls: Cell<usize>,
    /// The size of all arguments and results so far.
    bytes: Cell<usize>,
    unhandled: Cell<usize>,
    max_calls: usize,
    max_bytes: usize,
    stop: CancellationToken,
}

/// Runs the script until it ends, or `exchange` gives no further result for a reaction.
pub(super) fn run(
    setup: Setup,
    stop: CancellationToken,
    mut exchange: impl FnMut(Reaction) -> Option<Settled>,
) -> rquickjs::Result<()> {
    let host = Rc::new(Host::new(&setup, stop));
    let context = Context::full(&runtime(&host)?)?;
    context.with(|js| {
        let script = match Script::start(&js, &host, setup) {
            Ok(script) => script,
            Err(error) => {
                host.fail(explain(&js, &error));
                exchange(host.reaction.take());
                return;
            }
        };
        while let Some(settled) = exchange(script.react(&js, &host)) {
            if let Err(error) = script.settle(&host, settled) {
                host.fail(explain(&js, &error));
            }
        }
    });
    Ok(())
}

fn runtime(host: &Rc<Host>) -> rquickjs::Result<Runtime> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(host.max_bytes);
    runtime.set_max_stack_size(STACK_BYTES);
    let stop = host.stop.clone();
    runtime.set_interrupt_handler(Some(Box::new(move || stop.is_cancelled())));
    let host = host.clone();
    runtime.set_host_promise_rejection_tracker(Some(Box::new(move |_, _, _, is_handled| {
        let change = if is_handled { -1 } else { 1 };
        host.unhandled
            .update(|count| count.saturating_add_signed(change));
    })));
    Ok(runtime)
}

struct Script<'js> {
    /// Of its return value as text.
    result: Promise<'js>,
    settle: Function<'js>,
}

impl<'js> Script<'js> {
    fn start(js: &Ctx<'js>, host: &Rc<Host>, setup: Setup) -> rquickjs::Result<Self> {
        let (prelude, _) = Module::declare(js.clone(), "prelude", PRELUDE)?.eval()?;
        let set_up: Function = prelude.get("setUp")?;
        let handles: Object = set_up.call((host.functions(js)?, setup.tools))?;

        let mut options = EvalOptions::default();
        options.strict = false;
        options.filename = Some(FILE_NAME.into());
        // The code begins on the first line, so that errors have its own line numbers.
        let source = format!("(async function (tools) {{ {}\n}})", setup.code);
        let script: Function = js.eval_with_options(source, options)?;
        Ok(Self {
            result: handles.get::<_, Function>("run")?.call((script,))?,
            settle: handles.get("settle")?,
        })
    }

    fn settle(&self, host: &Host, settled: Settled) -> rquickjs::Result<()> {
        host.count_bytes(settled.text.len());
        if let Some(at) = settled.at {
            host.now.update(|now| now.max(at as f64));
        }
        self.settle
            .call((settled.call, settled.text, settled.is_error))
    }

    fn react(&self, js: &Ctx<'js>, host: &Host) -> Reaction {
        if let Err(error) = js.drain_jobs() {
            host.fail(error.to_string());
        }
        let mut reaction = host.reaction.take();
        if reaction.end.is_none() {
            reaction.end = self.result.result().map(|result| match result {
                Ok(text) => Ok(Returned {
                    text,
                    unhandled: host.unhandled.get(),
                }),
                Err(error) => Err(explain(js, &error)),
            });
        }
        reaction
    }
}

impl Host {
    fn new(setup: &Setup, stop: CancellationToken) -> Self {
        Self {
            reaction: RefCell::default(),
            now: Cell::new(setup.start.time as f64),
            random: Cell::new(setup.start.seed),
            calls: Cell::new(0),
            bytes: Cell::new(0),
            unhandled: Cell::new(0),
            max_calls: setup.max_calls,
            max_bytes: setup.max_bytes,
            stop,
        }
    }

    /// The prelude's `Host`.
    fn functions<'js>(self: &Rc<Self>, js: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
        let object = Object::new(js.clone())?;
        let host = self.clone();
        let call = move |tool, arguments| host.call(tool, arguments);
        object.set("call", Function::new(js.clone(), call)?)?;
        let host = self.clone();
        let log = move |line| host.log(line);
        object.set("log", Function::new(js.clone(), log)?)?;
        let host = self.clone();
        object.set("now", Function::new(js.clone(), move || host.now())?)?;
        let host = self.clone();
        object.set("random", Function::new(js.clone(), move || host.random())?)?;
        Ok(object)
    }

    fn call(&self, tool: String, arguments: String) -> usize {
        self.calls.update(|calls| calls + 1);
        let number = self.calls.get();
        if number > self.max_calls {
            self.fail(format!("it may make at most {} calls", self.max_calls));
        }
        self.count_bytes(arguments.len());
        if !self.stop.is_cancelled() {
            self.reaction.borrow_mut().calls.push(Call {
                number,
                tool,
                arguments,
            });
        }
        number
    }

    fn count_bytes(&self, bytes: usize) {
        self.bytes.update(|sum| sum.saturating_add(bytes));
        if self.bytes.get() > self.max_bytes {
            self.fail(format!(
                "the arguments and results of its calls may have at most {} bytes",
                self.max_bytes
            ));
        }
    }

    fn log(&self, line: String) {
        let log = &mut self.reaction.borrow_mut().log;
        if log.len() == MAX_LOG_LINES {
            log.pop_front();
        }
        log.push_back(excerpt(&line, MAX_LOG_LINE_BYTES));
    }

    fn now(&self) -> f64 {
        self.now.update(|now| now + TICK);
        self.now.get().floor()
    }

    /// SplitMix64. A stored script must get the same numbers from every release.
    fn random(&self) -> f64 {
        self.random
            .update(|state| state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mut bits = self.random.get();
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ bits >> 31) >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// Ends the script in a way that it cannot catch. The first fault stands.
    fn fail(&self, fault: String) {
        self.reaction.borrow_mut().end.get_or_insert(Err(fault));
        self.stop.cancel();
    }
}

/// What the script has thrown, and where.
fn explain(js: &Ctx<'_>, error: &rquickjs::Error) -> String {
    if !error.is_exception() {
        return error.to_string();
    }
    let thrown = js.catch();
    // Without memory for an error, the engine throws null.
    if thrown.is_null() {
        return "out of memory, or it threw null".into();
    }
    let Some(exception) = thrown.as_exception() else {
        let json = js.json_stringify(thrown).ok().flatten();
        let json = json.and_then(|json| json.to_string().ok());
        return format!("it threw {}", json.as_deref().unwrap_or("undefined"));
    };
    let text = thrown.get::<Coerced<String>>();
    let text = text.map_or_else(|_| "it threw an error".into(), |text| text.0);
    match line_of(exception) {
        Some(line) => format!("{text} (line {line})"),
        None => text,
    }
}

fn line_of(exception: &Exception<'_>) -> Option<u32> {
    let stack = exception.stack()?;
    let (_, place) = stack.split_once(&format!("{FILE_NAME}:"))?;
    place.split([':', ')', '\n']).next()?.parse().ok()
}
