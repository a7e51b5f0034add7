//! Sending messages to actors. actix catches no panics, so these helpers keep one from becoming a hang.

use std::panic::{AssertUnwindSafe, catch_unwind};

use actix::dev::ToEnvelope;
use actix::{Addr, Handler, Message};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;

use crate::{Error, Result};

/// Runs a handler's body and turns a panic into an error for the sender. Any error ends the run, so
/// it does not matter what state the panic left behind.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let cause = (panic.downcast_ref::<&str>().copied())
            .or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::Failure(format!(
            "internal error: {}",
            cause.unwrap_or("a panic")
        )))
    })
}

/// Sends a message and waits for its result.
pub async fn ask<A, M, T>(actor: &Addr<A>, message: M) -> Result<T>
where
    A: Handler<M>,
    A::Context: ToEnvelope<A, M>,
    M: Message<Result = Result<T>> + Send + 'static,
    T: Send,
{
    let stopped = |_| {
        Error::Failure(format!(
            "internal error: {} stopped",
            std::any::type_name::<A>()
        ))
    };
    actor.send(message).await.map_err(stopped)?
}

/// Runs the futures together and returns their values in order. The first error cancels the rest at
/// once, whereas `try_join_all` would first wait for the futures before the one that failed.
pub async fn try_join_in_order<T, E>(
    futures: impl IntoIterator<Item = impl Future<Output = std::result::Result<T, E>>>,
) -> std::result::Result<Vec<T>, E> {
    let numbered = futures
        .into_iter()
        .enumerate()
        .map(|(index, future)| async move { Ok((index, future.await?)) });
    let mut done: Vec<_> = numbered
        .collect::<FuturesUnordered<_>>()
        .try_collect()
        .await?;
    done.sort_unstable_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, value)| value).collect())
}

#[cfg(test)]
mod tests {
    use actix::{Actor, SyncArbiter, SyncContext, System};

    use super::*;

    struct Divider;
    impl Actor for Divider {
        type Context = SyncContext<Self>;
    }

    struct Divide(u32);
    impl Message for Divide {
        type Result = Result<u32>;
    }

    impl Handler<Divide> for Divider {
        type Result = Result<u32>;

        fn handle(&mut self, Divide(by): Divide, _: &mut Self::Context) -> Result<u32> {
            catch_panic(|| Ok(12 / by))
        }
    }

    #[test]
    fn a_panic_reaches_the_sender_with_its_cause() {
        System::new().block_on(async {
            let divider = SyncArbiter::start(1, || Divider);
            let error = ask(&divider, Divide(0)).await.unwrap_err();
            assert!(error.to_string().contains("divide by zero"), "{error}");
            assert_eq!(ask(&divider, Divide(4)).await.unwrap(), 3);
        });
    }
}
