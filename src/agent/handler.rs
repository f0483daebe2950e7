//! The shapes of function that can be a tool.

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, IntoOutput, Output, ToolError};
use crate::schema::{Schema, typed};

/// An async function that can be a [`Tool`](super::Tool). It cannot be implemented by hand.
///
/// It takes a [`Context`], or its arguments as one struct, or both in that order, or nothing. It
/// returns a `Result<T, ToolError>`, where `T` is [`IntoOutput`].
#[diagnostic::on_unimplemented(
    message = "this function cannot be a tool",
    label = "not a tool's signature",
    note = "write `async fn(cx: Context, args: Args) -> Result<T, ToolError>`; either parameter \
            may be left out",
    note = "`Args` must derive `Deserialize` and `JsonSchema`, and `T` must be `Serialize`, \
            `Transfer` or `Output`"
)]
pub trait Handler<Shape>: Send + Sync + 'static {
    #[doc(hidden)]
    fn arguments() -> sealed::Takes;
    #[doc(hidden)]
    fn call(&self, cx: Context, arguments: Value) -> BoxFuture<'static, Result<Output, ToolError>>;
}

#[allow(
    unreachable_pub,
    missing_debug_implementations,
    reason = "types that cannot be named seal the trait"
)]
mod sealed {
    pub struct Takes(pub(in crate::agent) super::Schema);
    pub struct Nothing;
    pub struct OnlyContext;
}

macro_rules! handler {
    (
        $shape:ty,
        [$($args:ident)?],
        $takes:expr,
        Fn($($parameter:ty),*),
        |$cx:pat_param, $json:pat_param| ($($value:expr),*)
    ) => {
        #[diagnostic::do_not_recommend]
        impl<H, F, O, $($args: DeserializeOwned + JsonSchema)?> Handler<$shape> for H
        where
            H: Fn($($parameter),*) -> F + Send + Sync + 'static,
            F: Future<Output = Result<O, ToolError>> + Send + 'static,
            O: IntoOutput,
        {
            fn arguments() -> sealed::Takes {
                sealed::Takes($takes)
            }

            fn call(
                &self,
                cx: Context,
                json: Value,
            ) -> BoxFuture<'static, Result<Output, ToolError>> {
                let start = |$cx: Context, $json: Value| Ok::<F, String>(self($($value),*));
                let started = start(cx, json);
                async move { started?.await?.into_output() }.boxed()
            }
        }
    };
}

handler!(sealed::Nothing, [], Schema::no_arguments(), Fn(), |_, _| ());
handler!(
    sealed::OnlyContext,
    [],
    Schema::no_arguments(),
    Fn(Context),
    |cx, _| (cx)
);
handler!((A,), [A], Schema::of::<A>(), Fn(A), |_, json| (typed(
    &json
)?));
handler!(
    (Context, A),
    [A],
    Schema::of::<A>(),
    Fn(Context, A),
    |cx, json| (cx, typed(&json)?)
);
