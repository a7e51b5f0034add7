//! The HTTP side of the API: who may ask, how much, and on which paths.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::answer::{Answer, AnswerFormat, ApiCall};
use super::chat_completions::ChatCompletions;
use super::error::ApiError;
use super::request::{ChatRequest, Fields};
use super::responses::{self, Responses};
use crate::process::{raise_open_file_limit, with_timeout};
use crate::{Error, Result};

const MAX_BODY_BYTES: usize = 4 << 20;
/// Further connections wait in the system's backlog.
const MAX_CONNECTIONS: usize = 2048;
/// How long a client may take to send its headers, and again to send its body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

pub struct ServerSettings {
    pub address: SocketAddr,
    /// The bearer token that every request must have.
    pub key: Option<String>,
    /// What `/v1/models` lists.
    pub models: Vec<String>,
    /// The most requests that are waiting or being answered.
    pub max_requests: usize,
}

/// Listens until it is dropped.
pub struct ApiServer {
    pub address: SocketAddr,
    pub(super) calls: mpsc::UnboundedReceiver<ApiCall>,
    _listener: JoinSet<()>,
}

struct Shared {
    settings: ServerSettings,
    calls: mpsc::UnboundedSender<ApiCall>,
    permits: Arc<Semaphore>,
    started: i64,
}

impl ApiServer {
    pub async fn bind(settings: ServerSettings) -> Result<Self> {
        raise_open_file_limit();
        let failed =
            |error| Error::Failure(format!("cannot listen on {}: {error}", settings.address));
        let socket = TcpListener::bind(settings.address).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        let (sender, calls) = mpsc::unbounded_channel();
        let shared = Shared {
            permits: Arc::new(Semaphore::new(settings.max_requests)),
            calls: sender,
            started: jiff::Timestamp::now().as_second(),
            settings,
        };
        let mut listener = JoinSet::new();
        listener.spawn(accept(socket, Arc::new(shared)));
        Ok(Self {
            address,
            calls,
            _listener: listener,
        })
    }
}

async fn accept(socket: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = socket.accept().await else {
            // The process is out of file descriptors until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| respond(shared.clone(), request));
        connections.spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(READ_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn respond(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> std::result::Result<Response, Infallible> {
    let (head, mut body) = request.into_parts();
    let response = shared.route(&head, &mut body).await;
    if !body.is_end_stream() {
        // Many clients read no answer until they have sent everything, so a refused body is discarded.
        let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(timeout(READ_TIMEOUT, discard));
    }
    Ok(response.unwrap_or_else(|error| {
        let mut response = json_response(&error.to_json());
        *response.status_mut() = error.status;
        if error.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response
    }))
}

fn header(head: &Parts, name: HeaderName) -> &str {
    let value = head.headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

impl Shared {
    async fn route(
        &self,
        head: &Parts,
        body: &mut Incoming,
    ) -> std::result::Result<Response, ApiError> {
        self.authorize(head)?;
        let models = &self.settings.models;
        let model = |name: &str| json!({"id": name, "object": "model", "created": self.started, "owned_by": "coevo"});
        let path = head.uri.path();
        match (&head.method, path, path.strip_prefix("/v1/models/")) {
            (&Method::POST, "/v1/chat/completions" | "/v1/responses", _) => {
                self.complete(head, body).await
            }
            (&Method::GET, "/v1/models", _) => {
                let data: Value = models.iter().map(|name| model(name)).collect();
                Ok(json_response(&json!({"object": "list", "data": data})))
            }
            (&Method::GET, _, Some(name)) if models.iter().any(|known| known == name) => {
                Ok(json_response(&model(name)))
            }
            (&Method::GET, _, Some(name)) => Err(ApiError::unknown_model(name, models)),
            (method, ..) => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                Some("unknown_url"),
                format!(
                    "there is no {method} {path:.200}; there are POST /v1/chat/completions, POST \
                     /v1/responses and GET /v1/models"
                ),
            )),
        }
    }

    fn authorize(&self, head: &Parts) -> std::result::Result<(), ApiError> {
        let Some(key) = &self.settings.key else {
            // A web page can reach localhost under a name of its own, which the browser then sends here.
            let host = header(head, HOST).parse::<Authority>().ok();
            let name = host
                .as_ref()
                .map_or("", |host| host.host().trim_matches(['[', ']']));
            let is_loopback = name
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback());
            if is_loopback || name.eq_ignore_ascii_case("localhost") {
                return Ok(());
            }
            let cause =
                "a server without a key answers only requests that are addressed to localhost";
            return Err(ApiError::new(StatusCode::FORBIDDEN, None, cause));
        };
        let (scheme, given) = header(head, AUTHORIZATION)
            .split_once(' ')
            .unwrap_or_default();
        if scheme.eq_ignore_ascii_case("bearer") && given.as_bytes().ct_eq(key.as_bytes()).into() {
            return Ok(());
        }
        let cause = "the API key is missing or wrong";
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            Some("invalid_api_key"),
            cause,
        ))
    }

    async fn complete(
        &self,
        head: &Parts,
        body: &mut Incoming,
    ) -> std::result::Result<Response, ApiError> {
        // A web page can send other types to any address without asking.
        if !header(head, CONTENT_TYPE)
            .to_lowercase()
            .starts_with("application/json")
        {
            let cause = "the request needs the header `Content-Type: application/json`";
            return Err(ApiError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                None,
                cause,
            ));
        }
        let permit = self.permits.clone().try_acquire_owned().map_err(|_| {
            let cause = format!(
                "the server has {} requests already",
                self.settings.max_requests
            );
            ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                Some("rate_limit_exceeded"),
                cause,
            )
        })?;
        let too_slow = || {
            ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                None,
                "the body came too slowly",
            )
        };
        let fields = with_timeout(READ_TIMEOUT, read_fields(body))
            .await
            .ok_or_else(too_slow)??;
        let (mut format, request): (Box<dyn AnswerFormat>, _) =
            if head.uri.path() == "/v1/responses" {
                let request = responses::parse(fields)?;
                (Box::new(Responses::new(&request)), request)
            } else {
                let request = ChatRequest::parse(fields)?;
                (Box::new(ChatCompletions::new(&request)), request)
            };
        let is_streamed = request.stream;
        let (answer, mut updates) = watch::channel(Ok(Answer::default()));
        let _ = self.calls.send(ApiCall { request, answer });

        let stopped = || ApiError::internal("the server has stopped");
        loop {
            updates.changed().await.map_err(|_| stopped())?;
            match &*updates.borrow_and_update() {
                Err(error) => return Err(error.clone()),
                Ok(_) if is_streamed => break,
                Ok(answer) if answer.is_complete() => {
                    return Ok(json_response(&format.whole(answer)));
                }
                Ok(_) => {}
            }
        }
        updates.mark_changed();
        let mut describe = move |update: &std::result::Result<Answer, ApiError>| match update {
            Ok(answer) => (format.events(answer), answer.is_complete()),
            Err(error) => (format.error_event(error), true),
        };
        let next = move |updates: &mut watch::Receiver<_>, has_changed| match has_changed {
            true => describe(&updates.borrow_and_update()),
            false => describe(&Err(stopped())),
        };
        let events = stream::unfold(Some((updates, next, permit)), |state| async {
            let (mut updates, mut next, permit) = state?;
            let has_changed = updates.changed().await.is_ok();
            let (events, is_last) = next(&mut updates, has_changed);
            Some((
                Ok(Frame::data(events.into())),
                (!is_last).then_some((updates, next, permit)),
            ))
        });
        Ok(with_type(
            "text/event-stream",
            StreamBody::new(events).boxed_unsync(),
        ))
    }
}

async fn read_fields(body: &mut Incoming) -> std::result::Result<Fields, ApiError> {
    let malformed = |cause| ApiError::new(StatusCode::BAD_REQUEST, None, cause);
    let mut bytes = Vec::new();
    while bytes.len() as u64 + body.size_hint().lower() <= MAX_BODY_BYTES as u64 {
        let Some(frame) = body.frame().await else {
            return serde_json::from_slice(&bytes).map(Fields).map_err(|error| {
                malformed(format!(
                    "the body is not a JSON object: {:.300}",
                    error.to_string()
                ))
            });
        };
        let frame = frame.map_err(|error| malformed(error.to_string()))?;
        bytes.extend(frame.into_data().unwrap_or_default());
    }
    let cause = format!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20);
    Err(ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        Some("request_too_large"),
        cause,
    ))
}

fn json_response(body: &Value) -> Response {
    with_type(
        "application/json",
        Full::from(body.to_string()).boxed_unsync(),
    )
}

fn with_type(content_type: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Response {
    let mut response = Response::new(body);
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
