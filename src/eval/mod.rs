//! Scores a team on cases, to tell whether it is any good, and whether it still is after a change.
//!
//! ```
//! use greenroom::eval::{Case, Eval, Expect};
//! use greenroom::testing::Scripted;
//! use greenroom::{Agent, Runtime};
//!
//! # #[tokio::main] async fn main() -> Result<(), greenroom::Error> {
//! let model = Scripted::new().always("support", "You will get a refund.");
//! let team = Runtime::builder(model).agent(Agent::new("support"));
//! let case = Case::new("double charge")
//!     .ask("I was charged twice.")
//!     .expect(Expect::new().contains("refund").max_model_calls(2));
//!
//! Eval::new(team).case(case).repeat(3).run().await?.assert_passed();
//! # Ok(()) }
//! ```
//!
//! Each trial of a case has a runtime and a memory store of its own, and its tools run only if the
//! case allows it. This module uses nothing but the crate's public API.

mod answer;
mod builder;
mod calls;
mod case;
mod check;
mod checkpoint;
mod clock;
mod expect;
mod faults;
mod file;
mod from_thread;
mod judge;
mod lists;
mod report;
mod runner;
mod score;
mod stub;
mod to_toml;
mod transcript;
mod trial;
mod turn_reader;
mod world;

pub use answer::Answer;
pub use builder::{Eval, Progress};
pub use calls::Call;
pub use case::{Case, Turn};
pub use expect::{Ending, Expect, Score};
pub use report::{
    CaseResult, Change, Comparison, Difference, Finding, Rate, Report, Summary, Trial, Verdict,
};
pub use stub::Stub;
pub use transcript::{MadeCall, Transcript};
