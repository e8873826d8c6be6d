//! The listener: accepting connections, serving HTTP on them, and shutting down in order.

use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use axum::{BoxError, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::link::Gateway;
use crate::seal::Seal;
use crate::service::Service;
use crate::socket::Socket;
use crate::standing::{self, Standing};
use crate::store::{Database, Store};
use crate::{Error, Plane, api, directory, limits};

/// Accepting mostly fails for want of file descriptors, which an instant retry would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
const OBSERVERS: usize = 64;

/// A control plane that is bound to its address.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    site: Site,
    observer: Option<(TcpListener, Site)>,
    service: Service,
    connection_slots: Arc<Semaphore>,
    /// Ends every task that the server started.
    halt: CancellationToken,
    dir: PathBuf,
    standing: watch::Sender<Standing>,
    _alone: File,
}

/// What each connection needs.
#[derive(Clone)]
struct Site {
    tls: Option<TlsAcceptor>,
    router: Router,
    plane: Plane,
}

impl Server {
    /// Reads the directory that [`init`](crate::init) made, and opens the listener.
    pub async fn bind(dir: &Path) -> Result<Self, Error> {
        let Config { listen, tls, observe, requests_per_second } = Config::load(dir)?;
        let alone = directory::claim(dir)?;
        let mut reader = Database::open(dir)?;
        reader.check()?;
        let seal = Seal::read(dir, reader.read(|tables| tables.needs_sealing_key())?)?;
        let mut writer = Database::open(dir)?;
        let interrupted = writer.write(|tables| tables.interrupt_calls())?;
        let (standing, watched) = watch::channel(Standing::read(dir, &mut reader)?);
        let clock = reader.read(|tables| tables.resume_clock())?;
        let plane = Plane::new(
            Store::new(reader, clock),
            Store::new(writer, clock),
            seal.fingerprint(&[b"writes"]).into(),
        );
        // Nobody watches their grants any more, so they must not go on waiting for a person.
        for (agent, instance, job) in interrupted {
            if let (Ok(agent), Ok(job)) = (plane.agent(&agent).await, job.try_into()) {
                agent.fleet.lock().hold_cancel(instance, job);
            }
        }
        let halt = CancellationToken::new();
        let gateway = Gateway { plane: plane.clone(), standing: watched, halt: halt.clone() };
        let service =
            Service::new(plane.clone(), Database::open(dir)?, seal, requests_per_second, halt.clone());
        let router = api::router(gateway, service.clone());
        let mut observer = None;
        if let Some(address) = observe {
            let listener =
                TcpListener::bind(address).await.map_err(|cause| Error::Listen { address, cause })?;
            tracing::info!("health and metrics are at http://{}", listener.local_addr().unwrap_or(address));
            observer = Some((
                listener,
                Site { tls: None, router: api::observer(service.clone()), plane: plane.clone() },
            ));
        }

        let failed = |cause| Error::Listen { address: listen, cause };
        let listener = TcpListener::bind(listen).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let connection_slots = Arc::new(Semaphore::new(limits::CONNECTIONS as usize));
        Ok(Self {
            listener,
            address,
            site: Site { tls, router, plane },
            observer,
            service,
            connection_slots,
            halt,
            dir: dir.into(),
            standing,
            _alone: alone,
        })
    }

    /// The address of the listener, with the real port where `listen` asked for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// `http://` or `https://`, and the address.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.site.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// A handle for running jobs without going through HTTP.
    pub fn plane(&self) -> Plane {
        self.site.plane.clone()
    }

    /// Serves until `shutdown` completes, then answers every caller and tells agents to reconnect.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let _halt = self.halt.clone().drop_guard();
        tokio::select! {
            () = shutdown => {}
            () = self.accept_forever(&self.listener, &self.site, &self.connection_slots) => {}
            () = self.observe_forever() => {}
            () = self.service.keep_up() => {}
            () = standing::keep_up(&self.dir, &self.site.plane, &self.standing) => {}
        }
        tracing::info!("shutting down");
        drop(self.listener);
        self.site.plane.shut_down().await;
        self.service.finish().await;
        let _ = timeout(limits::CLOSE_TIME, self.connection_slots.acquire_many(limits::CONNECTIONS)).await;
    }

    /// With slots of its own, so that it answers when the others are taken.
    async fn observe_forever(&self) {
        match &self.observer {
            Some((listener, site)) => {
                self.accept_forever(listener, site, &Semaphore::new(OBSERVERS).into()).await
            }
            None => std::future::pending().await,
        }
    }

    async fn accept_forever(&self, listener: &TcpListener, site: &Site, slots: &Arc<Semaphore>) {
        loop {
            if let Err(error) = self.accept(listener, site.clone(), slots.clone()).await {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    async fn accept(&self, listener: &TcpListener, site: Site, slots: Arc<Semaphore>) -> io::Result<()> {
        let slot = slots.acquire_owned().await.map_err(io::Error::other)?;
        let (stream, peer) = listener.accept().await?;
        tokio::spawn(self.halt.clone().run_until_cancelled_owned(async move {
            if let Err(error) = site.serve(stream, slot).await {
                tracing::debug!(%peer, %error, "connection failed");
            }
        }));
        Ok(())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({})", self.url())
    }
}

impl Site {
    async fn serve(self, stream: TcpStream, slot: OwnedSemaphorePermit) -> Result<(), BoxError> {
        let socket = Socket::new(stream, slot)?;
        match &self.tls {
            Some(tls) => {
                let stream = timeout(limits::HANDSHAKE_TIME, tls.accept(socket)).await??;
                Ok(self.serve_http(stream).await?)
            }
            None => Ok(self.serve_http(socket).await?),
        }
    }

    async fn serve_http(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> hyper::Result<()> {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits::HANDSHAKE_TIME)
            .max_buf_size(limits::HTTP_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(self.router))
            .with_upgrades();
        let mut connection = pin!(connection);
        tokio::select! {
            ended = &mut connection => return ended,
            () = self.plane.stopping().cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    }
}
