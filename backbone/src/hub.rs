//! One file from the Hugging Face hub or its cache.
//!
//! hf-hub has no time-outs, gives up on another process's download after 10 s, and stores the body
//! of a failed request as the file. Each is made good here.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError, HFResult};

use crate::Progress;

/// How long hf-hub waits for another process's lock, without a sign of life.
const LOCK_WAIT: Duration = Duration::from_secs(10);

/// A file in the cache.
pub(crate) struct Cached {
    pub commit: String,
    /// Not the link under `snapshots/`, which another process may remove and make again.
    pub path: PathBuf,
}

impl Cached {
    /// `link` is `snapshots/COMMIT/NAME`.
    fn at(link: &Path) -> HFResult<Self> {
        let commit = link.parent().and_then(Path::file_name).unwrap_or_default();
        Ok(Self {
            commit: commit.to_string_lossy().into_owned(),
            path: link.canonicalize()?,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Request {
    pub id: String,
    pub revision: String,
    pub name: String,
}

enum News {
    /// The file's size, before its bytes are asked for.
    Size(u64),
    /// So far, and in all.
    Bytes(u64, u64),
    Ended(HFResult<PathBuf>),
}

struct Reporter(Sender<News>);

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let news = match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                Some(News::Size(*total_bytes))
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => files
                .last()
                .map(|file| News::Bytes(file.bytes_completed, file.total_bytes)),
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => Some(News::Bytes(*bytes_completed, *total_bytes)),
            _ => None,
        };
        // Nobody listens to a download that has been given up.
        drop(news.map(|news| self.0.send(news)));
    }
}

/// The variables are those that Python's client reads.
fn timeout(variable: &str, seconds: u64) -> Duration {
    let set = std::env::var(variable).ok();
    let set = set.and_then(|text| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
    set.unwrap_or(Duration::from_secs(seconds))
}

impl Request {
    /// From the cache alone. `EntryNotFound` means that the model is known to lack the file.
    pub fn cached(&self) -> HFResult<Cached> {
        Cached::at(&self.send(true, mpsc::channel().0)?)
    }

    pub fn download(&self, progress: &Progress) -> HFResult<Cached> {
        // Of runs that start together one downloads, and the others then find the file.
        let _lock = self.lock();
        loop {
            match self.watch(progress) {
                Err(HFError::CacheLockTimeout { path }) => File::open(path)?.lock()?,
                outcome => return outcome,
            }
        }
    }

    /// `None` where the cache cannot be written or locked, which hf-hub will report if it matters.
    fn lock(&self) -> Option<File> {
        let folder = HFClient::new().ok()?.cache_dir().join(".locks");
        let folder = folder.join(format!("models--{}", self.id.replace('/', "--")));
        std::fs::create_dir_all(&folder).ok()?;
        let name = format!("coevo-{}.lock", self.name.replace('/', "--"));
        let file = File::create(folder.join(name)).ok()?;
        file.lock().ok().map(|()| file)
    }

    /// Downloads on a thread of its own, which is left behind if the hub falls silent.
    fn watch(&self, progress: &Progress) -> HFResult<Cached> {
        let (sender, news) = mpsc::channel();
        let request = self.clone();
        std::thread::Builder::new().spawn(move || {
            let outcome = request.send(false, sender.clone());
            drop(sender.send(News::Ended(outcome)));
        })?;
        let stall = timeout("HF_HUB_DOWNLOAD_TIMEOUT", 30);
        let mut wait = timeout("HF_HUB_ETAG_TIMEOUT", 10);
        let mut size = 0;
        let link = loop {
            match news.recv_timeout(wait) {
                Ok(News::Size(bytes)) => {
                    size = bytes;
                    wait = stall.saturating_add(LOCK_WAIT);
                }
                Ok(News::Bytes(done, total)) => {
                    progress(&self.name, done, total);
                    wait = stall;
                }
                Ok(News::Ended(outcome)) => break outcome?,
                Err(RecvTimeoutError::Timeout) => {
                    let cause = format!("the hub sent nothing for {} s", wait.as_secs_f64());
                    return Err(HFError::Other(cause));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(HFError::Other("the download broke off".to_owned()));
                }
            }
        };
        let cached = Cached::at(&link)?;
        let length = cached.path.metadata()?.len();
        if size > 0 && length != size {
            std::fs::remove_file(&cached.path)?;
            drop(std::fs::remove_file(&link));
            let cause = format!("the hub sent {length} bytes in place of the file's {size}");
            return Err(HFError::Other(cause));
        }
        Ok(cached)
    }

    fn send(&self, local: bool, news: Sender<News>) -> HFResult<PathBuf> {
        let (owner, model) = hf_hub::split_id(&self.id);
        HFClientSync::new()?
            .model(owner, model)
            .download_file()
            .filename(&self.name)
            .revision(&self.revision)
            .local_files_only(local)
            .progress(Reporter(news))
            .send()
    }
}
