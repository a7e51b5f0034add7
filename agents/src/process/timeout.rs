//! Time limits on other programs.

use std::pin::pin;
use std::time::Duration;

/// `None` if `work` takes over `limit`. The thread that waits also steps the optimizers and saves
/// checkpoints, and meanwhile no pipe moves. So time is counted in ticks, and such a stall costs one.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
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
            assert_eq!(join(within(LIMIT, two_waits), stall).await.0, Some(()));
            assert_eq!(within(LIMIT, std::future::pending::<()>()).await, None);
        });
    }
}
