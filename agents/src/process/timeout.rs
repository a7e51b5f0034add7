//! Time limits on other programs.

use std::pin::pin;
use std::time::Duration;

/// Returns `None` if `work` takes longer than `limit`.
///
/// The thread that waits here also steps the optimizers and saves checkpoints, and no pipe is served
/// meanwhile. That must not count against the other program. So the limit is divided into ticks, and a
/// stall of any length costs one tick.
pub(crate) async fn with_timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    const TICKS: u32 = 32;
    let mut work = pin!(work);
    for _ in 0..TICKS {
        if let Ok(value) = tokio::time::timeout(limit / TICKS, &mut work).await {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use futures_util::future::join;

    use super::*;

    #[test]
    fn a_busy_thread_uses_up_no_limit() {
        const LIMIT: Duration = Duration::from_millis(64);
        actix::System::new().block_on(async {
            let two_waits = async {
                tokio::time::sleep(Duration::from_millis(1)).await;
                tokio::time::sleep(Duration::from_millis(1)).await;
            };
            let stall = async { std::thread::sleep(2 * LIMIT) };
            assert_eq!(
                join(with_timeout(LIMIT, two_waits), stall).await.0,
                Some(())
            );
            assert_eq!(
                with_timeout(LIMIT, std::future::pending::<()>()).await,
                None
            );
        });
    }
}
