//! `nibble serve`: the store, the worker and the web server, from start to a clean end.

use std::fs::{self, File};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use nibble::files::unwritable;
use nibble::i18n::{Lang, Message};
use nibble::msg;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::queue::Queue;
use crate::uploads::Uploads;
use crate::web::{self, App};

pub async fn serve(address: &str, data_dir: &Path, slots: usize, lang: Lang) -> Result<()> {
    let address = loopback(address)?;
    let _lock = lock(data_dir)?;
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| msg!("serve-cannot-listen", address = address.to_string(), detail = error.to_string()))?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();

    let queue = Arc::new(Queue::open(data_dir, slots).await?);
    let worker = tokio::spawn(Arc::clone(&queue).work());
    let app = Arc::new(App { queue: Arc::clone(&queue), uploads: Uploads::open(data_dir.join("datasets")) });
    eprintln!("{}", msg!("serve-ready", path = data_dir).render(lang));
    println!("http://{}/", listener.local_addr()?);

    tokio::select! {
        served = axum::serve(listener, web::router(app)) => served?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    eprintln!("{}", lang.text("serve-stopping"));
    queue.shut_down();
    tokio::select! {
        finished = worker => finished?,
        _ = interrupt.recv() => {}
    }
    Ok(())
}

/// With no accounts, anyone who can connect can read this user's files.
fn loopback(typed: &str) -> Result<SocketAddr, Message> {
    let address = typed.to_socket_addrs().ok().and_then(|found| found.min());
    let address = address.ok_or_else(|| msg!("serve-bad-address", address = typed))?;
    if address.ip().is_loopback() { Ok(address) } else { Err(msg!("serve-loopback-only", address = typed)) }
}

fn lock(data_dir: &Path) -> Result<File, Message> {
    let file = fs::create_dir_all(data_dir).and_then(|()| File::create(data_dir.join("lock")));
    let file = file.map_err(|error| unwritable(data_dir, error))?;
    file.try_lock().map_err(|_| msg!("serve-already-running", path = data_dir))?;
    Ok(file)
}
