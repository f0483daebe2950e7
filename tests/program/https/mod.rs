//! A model server that speaks HTTP/2 over TLS, as the providers' do. Its certificate is self-signed,
//! names 127.0.0.1 alone, and is good for a hundred years.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::project::*;
use crate::server::says;

const CERTIFICATE: &[u8] = include_bytes!("test.crt");

/// Refuses the first request unread, and answers the others with their user agent's name.
async fn serve(listener: TcpListener) {
    let certificate = CertificateDer::from_pem_slice(CERTIFICATE).unwrap();
    let key = PrivateKeyDer::from_pem_slice(include_bytes!("test.key")).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let answer = service_fn(async |request: hyper::Request<hyper::body::Incoming>| {
        static HAS_REFUSED: AtomicBool = AtomicBool::new(false);
        if request.method() == "POST" && !HAS_REFUSED.swap(true, Ordering::Relaxed) {
            return Err(h2::Error::from(h2::Reason::REFUSED_STREAM));
        }
        let agent = request.headers()["user-agent"].to_str().unwrap();
        Ok(says(agent.split('/').next().unwrap()))
    });
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        if let Ok(stream) = acceptor.accept(socket).await {
            let builder = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(builder.serve_connection(TokioIo::new(stream), answer));
        }
    }
}

#[tokio::test]
async fn a_server_is_called_only_if_its_certificate_is_trusted_and_names_it() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let _server = AbortOnDropHandle::new(tokio::spawn(serve(listener)));
    let run = async |host: &str, is_trusted: bool| {
        let mut project = Project::new("[agents.a]", &format!("https://{host}:{port}/v1"));
        project.write("roots.pem", CERTIFICATE);
        if is_trusted {
            project.env.push(("SSL_CERT_FILE", "roots.pem".into()));
        }
        project.run(&["run", "team.toml", "hi"]).await
    };

    let trusted = run("127.0.0.1", true).await;
    trusted.gave(0, "greenroom\n");
    assert!(!trusted.err.contains("tries again"), "{}", trusted.err);
    run("127.0.0.1", false)
        .await
        .gave(1, "")
        .noted("UnknownIssuer");
    run("localhost", true)
        .await
        .gave(1, "")
        .noted("not valid for name");
}
