//! A private Redis server, and a cable to it that can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use redis::FromRedisValue;

use crate::support::{Site, free_port, wait_until};

/// Saves only when it is told to. Killed when it is dropped.
pub struct Redis {
    pub folder: Site,
    pub port: u16,
    child: Option<Child>,
    flags: &'static [&'static str],
}

impl Redis {
    /// With these further settings, in which PORT stands for its port.
    pub fn start(settings: &str) -> Self {
        Self::new(&format!("save ''\nrepl-diskless-sync-delay 0\n{settings}"), &[])
    }

    pub fn sentinel(settings: &str) -> Self {
        Self::new(settings, &["--sentinel"])
    }

    fn new(settings: &str, flags: &'static [&'static str]) -> Self {
        let all = format!("bind 127.0.0.1\nport PORT\nlogfile log\n{settings}");
        let port = free_port();
        let folder = Site::new("", &[("redis.conf", &all.replace("PORT", &port.to_string()))]);
        let mut server = Self { folder, port, child: None, flags };
        server.resume();
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// From its last `SAVE`, or empty.
    pub fn resume(&mut self) {
        let mut command = Command::new("redis-server");
        command.arg("./redis.conf").args(self.flags).current_dir(self.folder.path(""));
        let child = self.child.insert(command.stdout(Stdio::null()).spawn().unwrap());
        wait_until("the server to listen", || {
            assert_eq!(child.try_wait().unwrap(), None, "{}", self.folder.read("log"));
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).query(&mut connection).unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A proxy. While it is cut it drops all bytes without a word, as a broken network does.
pub struct Cable {
    pub url: String,
    /// Odd while it is cut. A connection works only in the period in which it was made.
    period: Arc<AtomicU32>,
}

impl Cable {
    pub fn to(server: &Redis) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cable = Self {
            url: format!("redis://{}", listener.local_addr().unwrap()),
            period: Arc::default(),
        };
        let (period, port) = (cable.period.clone(), server.port);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                carry(near.try_clone().unwrap(), far.try_clone().unwrap(), period.clone());
                carry(far, near, period.clone());
            }
        });
        cable
    }

    pub fn cut_or_mend(&self) {
        self.period.fetch_add(1, SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, period: Arc<AtomicU32>) {
    let made_in = period.load(SeqCst);
    thread::spawn(move || {
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if made_in.is_multiple_of(2) && period.load(SeqCst) == made_in {
                _ = to.write_all(&buffer[..length]);
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
