//! Mocks an external HTTP service on a loopback port.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct StandIn {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// Reads a request as text: its request line, its headers, an empty line and its body.
fn read_request(stream: &TcpStream) -> String {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    format!(
        "{}\n\n{}",
        head.join("\n"),
        io::read_to_string(reader.take(length.unwrap_or(0))).unwrap_or_default()
    )
}

impl StandIn {
    /// Starts the mock. `answer` gets the connection, the request and the mock's own address.
    pub fn start(
        mut answer: impl FnMut(TcpStream, &str, &str) -> io::Result<()> + Send + 'static,
    ) -> StandIn {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stand_in = StandIn {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let (url, requests) = (stand_in.url.clone(), Arc::clone(&stand_in.requests));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                requests.lock().unwrap().push(request.clone());
                answer(stream, &request, &url).ok();
            }
        });
        stand_in
    }

    /// Returns the requests that contain `part`, ignoring case.
    pub fn seen(&self, part: &str) -> Vec<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.to_lowercase().contains(part))
            .cloned()
            .collect()
    }
}
