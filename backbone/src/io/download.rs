//! Getting one file from the Hugging Face hub or its cache.
//!
//! This works around three faults of hf-hub: it has no time-outs, it gives up after 10 s when
//! another process is downloading the same file, and it stores the body of a failed request as if
//! it were the file.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError, HFResult};

/// Is called during a download with the name of the file, the bytes so far and the total bytes.
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// How long hf-hub waits for another process's lock. It reports no progress meanwhile.
const LOCK_WAIT: Duration = Duration::from_secs(10);

pub(super) struct CachedFile {
    pub commit: String,
    /// The target of the link under `snapshots/`, since another process may replace the link.
    pub path: PathBuf,
}

impl CachedFile {
    /// `link` is `snapshots/COMMIT/NAME`.
    fn from_link(link: &Path) -> HFResult<Self> {
        let commit = link.parent().and_then(Path::file_name).unwrap_or_default();
        Ok(Self {
            commit: commit.to_string_lossy().into_owned(),
            path: link.canonicalize()?,
        })
    }
}

#[derive(Clone)]
pub(super) struct FileRequest {
    pub id: String,
    pub revision: String,
    pub name: String,
}

enum Event {
    /// The file's size, which is known before its content is requested.
    Size(u64),
    /// The bytes so far, and the total.
    Bytes(u64, u64),
    Finished(HFResult<PathBuf>),
}

struct EventForwarder(Sender<Event>);

impl ProgressHandler for EventForwarder {
    fn on_progress(&self, event: &ProgressEvent) {
        let event = match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                Some(Event::Size(*total_bytes))
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => files
                .last()
                .map(|file| Event::Bytes(file.bytes_completed, file.total_bytes)),
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => Some(Event::Bytes(*bytes_completed, *total_bytes)),
            _ => None,
        };
        // Sending fails once the download has timed out, and then nobody needs the event.
        drop(event.map(|event| self.0.send(event)));
    }
}

/// Reads a time-out from one of the environment variables that the Python client uses.
fn timeout(variable: &str, default_seconds: u64) -> Duration {
    let value = std::env::var(variable).ok();
    let value = value.and_then(|text| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
    value.unwrap_or(Duration::from_secs(default_seconds))
}

impl FileRequest {
    /// Looks only in the cache. `EntryNotFound` means that the model is known to lack the file.
    pub fn cached(&self) -> HFResult<CachedFile> {
        CachedFile::from_link(&self.fetch(true, mpsc::channel().0)?)
    }

    pub fn download(&self, progress: &Progress) -> HFResult<CachedFile> {
        // When several runs start together, one downloads and the others then find the file.
        let _lock = self.lock();
        loop {
            match self.download_with_timeouts(progress) {
                Err(HFError::CacheLockTimeout { path }) => File::open(path)?.lock()?,
                outcome => return outcome,
            }
        }
    }

    /// Returns `None` if the cache cannot be written or locked. hf-hub reports that if it matters.
    fn lock(&self) -> Option<File> {
        let folder = HFClient::new().ok()?.cache_dir().join(".locks");
        let folder = folder.join(format!("models--{}", self.id.replace('/', "--")));
        std::fs::create_dir_all(&folder).ok()?;
        let name = format!("coevo-{}.lock", self.name.replace('/', "--"));
        let file = File::create(folder.join(name)).ok()?;
        file.lock().ok().map(|()| file)
    }

    /// Downloads on a separate thread, which is abandoned if the hub stops sending.
    fn download_with_timeouts(&self, progress: &Progress) -> HFResult<CachedFile> {
        let (sender, events) = mpsc::channel();
        let request = self.clone();
        std::thread::Builder::new().spawn(move || {
            let outcome = request.fetch(false, sender.clone());
            drop(sender.send(Event::Finished(outcome)));
        })?;
        let download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT", 30);
        let mut wait = timeout("HF_HUB_ETAG_TIMEOUT", 10);
        let mut size = 0;
        let link = loop {
            match events.recv_timeout(wait) {
                Ok(Event::Size(bytes)) => {
                    size = bytes;
                    wait = download_timeout.saturating_add(LOCK_WAIT);
                }
                Ok(Event::Bytes(done, total)) => {
                    progress(&self.name, done, total);
                    wait = download_timeout;
                }
                Ok(Event::Finished(outcome)) => break outcome?,
                Err(RecvTimeoutError::Timeout) => {
                    let cause = format!("the hub sent nothing for {} s", wait.as_secs_f64());
                    return Err(HFError::Other(cause));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(HFError::Other("the download broke off".to_owned()));
                }
            }
        };
        let cached = CachedFile::from_link(&link)?;
        let length = cached.path.metadata()?.len();
        if size > 0 && length != size {
            std::fs::remove_file(&cached.path)?;
            drop(std::fs::remove_file(&link));
            let cause = format!("the hub sent {length} bytes in place of the file's {size}");
            return Err(HFError::Other(cause));
        }
        Ok(cached)
    }

    fn fetch(&self, cache_only: bool, events: Sender<Event>) -> HFResult<PathBuf> {
        let (owner, model) = hf_hub::split_id(&self.id);
        HFClientSync::new()?
            .model(owner, model)
            .download_file()
            .filename(&self.name)
            .revision(&self.revision)
            .local_files_only(cache_only)
            .progress(EventForwarder(events))
            .send()
    }
}
