//! What a handler's arguments and its result say about its operation.

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use http::{HeaderMap, HeaderName, Uri};
use keyleash_sdk::Problem;
use schemars::JsonSchema;

use super::Operation;
use crate::refusal::Refusal;

const JSON: &str = "application/json";

/// A reply with one fixed header.
pub type Headed<T> = ([(HeaderName, &'static str); 1], T);

pub trait Signature<Arguments> {
    fn describe(operation: &mut Operation<'_>);
}

pub trait Input {
    fn describe(_: &mut Operation<'_>) {}
}

pub trait Output {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signature {
    ($($argument:ident)*) => {
        impl<F, R, $($argument: Input),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Output>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)*
                <R::Output as Output>::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);
signature!(A B C D E);

impl<T> Input for State<T> {}
impl<T> Input for Extension<T> {}
impl Input for HeaderMap {}
impl Input for Uri {}
/// Its name is in the path.
impl Input for Path<String> {}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query::<T>();
    }
}

impl<T: JsonSchema> Input for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<T>(JSON, true);
    }
}

impl<T: JsonSchema> Input for Option<Json<T>> {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<T>(JSON, false);
    }
}

impl Input for Bytes {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<String>("text/plain", true);
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.reply::<T>("200", JSON);
    }
}

impl Output for () {
    fn describe(operation: &mut Operation<'_>) {
        operation.status("200");
    }
}

impl Output for &'static str {
    fn describe(operation: &mut Operation<'_>) {
        operation.reply::<String>("200", "text/plain");
    }
}

impl Output for String {
    fn describe(operation: &mut Operation<'_>) {
        operation.reply::<String>("200", "*/*");
    }
}

impl Output for Vec<u8> {
    fn describe(operation: &mut Operation<'_>) {
        <String as Output>::describe(operation);
    }
}

/// Only the readiness check builds its own reply.
impl Output for Response {
    fn describe(operation: &mut Operation<'_>) {
        operation.reply::<String>("200", "text/plain");
        operation.reply::<String>("503", "text/plain");
    }
}

impl<T: Output> Output for Headed<T> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T: Output, E: Output> Output for Result<T, E> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
        E::describe(operation);
    }
}

impl Output for Refusal {
    fn describe(operation: &mut Operation<'_>) {
        operation.reply::<Problem>("default", "application/problem+json");
    }
}
