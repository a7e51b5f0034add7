//! The parts of a mock HTTP server on loopback.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

/// Starts a server that handles each connection on a thread of its own, and returns its `http://`
/// address. The server lasts as long as the tests.
pub fn spawn_server<T>(handle: impl Fn(TcpStream) -> T + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let handle = Arc::new(handle);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || drop(handle(stream)));
        }
    });
    address
}

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut head = String::new();
        while reader.read_line(&mut head).ok()? > 2 {}
        let head = head.to_lowercase();
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))?;
        let mut body = vec![0; length.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        let body = serde_json::from_slice(&body).ok()?;
        let at = Instant::now();
        Some(Self { head, body, at })
    }

    pub fn prompt(&self) -> &str {
        let last = self.body["messages"].as_array().unwrap().last().unwrap();
        last["content"].as_str().unwrap()
    }
}

/// What the server writes before it hangs up. With `None` it waits for the client to give up.
pub type Response = Option<String>;

/// `status` may be followed by headers.
pub fn respond(status: &str, body: &str) -> Response {
    let length = body.len();
    Some(format!(
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    ))
}

pub fn chat_reply(content: impl Into<Value>) -> Response {
    let message = json!({"role": "assistant", "content": content.into()});
    let body = json!({"choices": [{"message": message}]});
    respond("200 OK", &body.to_string())
}
