//! An https server on loopback that answers with whatever bytes a test gives it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::tls::{Authority, authority, signed_by};

pub static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| authority("feeds"));

#[derive(Clone)]
pub enum Answer {
    /// Sent whole, and TLS is closed properly.
    Whole(Vec<u8>),
    /// The connection breaks after these bytes.
    Broken(Vec<u8>),
    /// These bytes, and then a line now and then for ever.
    Endless(Vec<u8>),
}

/// `headers` end in a line break each.
pub fn response(status: &str, headers: &str, body: impl AsRef<[u8]>) -> Answer {
    let body = body.as_ref();
    let head = format!(
        "HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    Answer::Whole([head.as_bytes(), body].concat())
}

pub fn ok(body: impl AsRef<[u8]>) -> Answer {
    response("200 OK", "", body)
}

pub fn redirect(to: &str) -> Answer {
    response("302 Found", &format!("Location: {to}\r\n"), "")
}

/// The last part of the path that a request asks for.
pub fn name_in(head: &str) -> &str {
    head.split([' ', '?']).nth(1).unwrap().rsplit('/').next().unwrap()
}

/// What a static web server answers.
pub fn file_in(folder: &Path, head: &str) -> Answer {
    let Ok(bytes) = std::fs::read(folder.join(name_in(head))) else {
        return response("404 Not Found", "", "");
    };
    let etag = format!("\"{:x}\"", xxhash_rust::xxh3::xxh3_64(&bytes));
    match head.contains(&format!("if-none-match: {etag}")) {
        true => response("304 Not Modified", "", ""),
        false => response("200 OK", &format!("ETag: {etag}\r\n"), bytes),
    }
}

type Responder = Box<dyn Fn(&str) -> Answer + Send>;

struct State {
    respond: Responder,
    requests: Vec<String>,
}

pub struct Server {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn new(answer: Answer) -> Self {
        let identity = signed_by(&AUTHORITY);
        let chain = vec![identity.cert.der().clone()];
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
        let config = Arc::new(config.unwrap());
        let state = State { respond: Box::new(move |_| answer.clone()), requests: Vec::new() };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let port = listen(move |stream| {
            converse(
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream),
                &shared,
            )
        });
        Self { port, state }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    pub fn answer(&self, answer: Answer) {
        self.answer_with(move |_| answer.clone());
    }

    /// The function is given each request's head in lower case.
    pub fn answer_with(&self, respond: impl Fn(&str) -> Answer + Send + 'static) {
        self.state.lock().unwrap().respond = Box::new(respond);
    }

    pub fn serve_folder(&self, folder: &Path) {
        let folder = folder.to_owned();
        self.answer_with(move |head| file_in(&folder, head));
    }

    /// Their heads, in lower case.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }
}

fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    port
}

fn read_head(stream: impl Read) -> io::Result<String> {
    let lines = BufReader::new(stream).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    Ok(head.collect::<io::Result<Vec<_>>>()?.join("\n").to_lowercase())
}

fn converse(
    mut tls: StreamOwned<ServerConnection, TcpStream>,
    state: &Mutex<State>,
) -> io::Result<()> {
    let head = read_head(&mut tls)?;
    let answer = {
        let mut state = state.lock().unwrap();
        state.requests.push(head.clone());
        (state.respond)(&head)
    };
    let (Answer::Whole(bytes) | Answer::Broken(bytes) | Answer::Endless(bytes)) = &answer;
    tls.write_all(bytes)?;
    match answer {
        Answer::Whole(_) => tls.conn.send_close_notify(),
        Answer::Broken(_) => {}
        Answer::Endless(_) => loop {
            tls.write_all(b"# more to come\n")?;
            thread::sleep(Duration::from_millis(100));
        },
    }
    tls.flush()
}

#[derive(Clone, Copy)]
pub enum Proxy {
    Http,
    Socks5,
}

/// Tunnels to that one server, whatever it is asked for. Returns its port and a count of tunnels.
pub fn proxy_to(server: &Server, kind: Proxy) -> (u16, Arc<AtomicUsize>) {
    let (target, tunnels) = (server.port, Arc::<AtomicUsize>::default());
    let count = tunnels.clone();
    let port = listen(move |mut client| {
        count.fetch_add(1, Relaxed);
        match kind {
            Proxy::Http => read_head(&client).and(client.write_all(b"HTTP/1.1 200 OK\r\n\r\n"))?,
            // The greeting and the request each come in one piece.
            Proxy::Socks5 => {
                for reply in [&[5, 0][..], &[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]] {
                    assert!(client.read(&mut [0; 512])? > 0);
                    client.write_all(reply)?;
                }
            }
        }
        let mut server = TcpStream::connect(("127.0.0.1", target))?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut server, &mut client)?;
        client.shutdown(Shutdown::Both)
    });
    (port, tunnels)
}
