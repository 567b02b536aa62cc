//! Calls of other building blocks. A test app stands in for the daprd.

use http_body_util::BodyExt;
use pillion_testkit::{TestApp, free_port};
use tonic::body::Body;

use crate::access::TOKEN;
use crate::grpc::*;
use crate::*;

const GET_STATE: &str = "/dapr.proto.runtime.v1.Dapr/GetState";

async fn grpc_call(
    sidecar: &Sidecar,
    method: &str,
    headers: &[(&str, &str)],
    body: Body,
) -> http::Response<hyper::body::Incoming> {
    let request = Request::post(format!("http://127.0.0.1:{}{method}", sidecar.grpc_port))
        .header("content-type", "application/grpc");
    let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    channel().request(request.body(body).unwrap()).await.unwrap()
}

fn forwarding(http: u16, grpc: u16) -> SidecarBuilder {
    in_memory().args(["--forward-to", &format!("127.0.0.1:{http},127.0.0.1:{grpc}")])
}

#[tokio::test]
async fn without_a_daprd_the_block_is_named() {
    let state = resource("Component", "store", "type: state.redis, version: v1");
    let sidecar = in_memory().resource("state.yaml", state).start().await;
    let reply = sidecar.get("/v1.0/state/store/key").await;
    assert!(reply.status == 501 && reply.text().contains("the state API"), "{reply:?}");
    let status =
        tonic::Status::from_header_map(grpc_call(&sidecar, GET_STATE, &[], Body::empty()).await.headers()).unwrap();
    assert!(status.code() == tonic::Code::Unimplemented && status.message().contains("not state"), "{status:?}");

    let sidecar = forwarding(free_port(), free_port()).start().await;
    let reply = sidecar.get("/v1.0/state/store/key").await;
    assert!(reply.status == 502 && reply.text().contains("--forward-to"), "{reply:?}");
}

#[tokio::test]
async fn http_calls_go_on_untouched_after_our_checks() {
    let daprd = TestApp::start([]).await;
    let (builder, _file) = configured(
        forwarding(daprd.port(), free_port()),
        "api: {denied: [{name: bindings, version: v1, protocol: http}]}",
    );
    let sidecar = builder.env("DAPR_API_TOKEN", TOKEN.1).start().await;
    let post = async |path: &str, headers: &[(&str, &str)]| {
        request(sidecar.http_port, "POST", path, headers, vec![0, 255]).await
    };
    for (sent, forwarded) in
        [("/v1.0/state/s/a%2Fb?x=%20+y", "/v1.0/state/s/a%2Fb?x=%20+y"), ("/v1.0/publish/../../orders/", "/orders/")]
    {
        let (reply, ()) = tokio::join!(post(sent, &[TOKEN, ("dapr-app-id", "other")]), async {
            let call = daprd.next_call().await;
            assert_eq!(
                (&*call.path, &*call.body, call.header(TOKEN.0), call.header("dapr-app-id")),
                (forwarded, &[0, 255][..], Some(TOKEN.1), Some("other"))
            );
            call.respond(http::Response::builder().status(409).header("etag", "7").body("conflict").unwrap());
        });
        assert_eq!((reply.status, reply.headers["etag"].as_bytes(), &*reply.body), (409, &b"7"[..], &b"conflict"[..]));
    }
    daprd.serve("/v1.0/secrets/vault/key", 200, "theirs");
    assert_eq!(request(sidecar.http_port, "GET", "/v1.0/secrets/vault/key", &[TOKEN], "").await.text(), "theirs");

    assert_eq!(post("/v1.0/state/s", &[]).await.status, 401);
    assert_eq!(post("/v1.0/state/../bindings/b", &[TOKEN]).await.status, 404);
    assert_eq!(post("/v1.0/state/..%2Fbindings%2Fb", &[TOKEN]).await.status, 400);
    assert_eq!(post(&publish_path("jobs"), &[TOKEN]).await.status, 204);
    daprd.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn grpc_calls_stream_both_ways_with_metadata_and_trailers() {
    let (port, _echo) = serve(async |request| {
        let (head, body) = request.into_parts();
        let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 5.into())]);
        let mut response = http::Response::new(Body::new(body.with_trailers(async { Some(Ok(trailers)) })));
        *response.headers_mut() = head.headers;
        response.headers_mut().insert("method", head.uri.path().parse().unwrap());
        Ok(response)
    })
    .await;
    let (builder, _file) =
        configured(forwarding(free_port(), port), "api: {denied: [{name: bindings, version: v1, protocol: grpc}]}");
    let sidecar = builder.env("DAPR_API_TOKEN", TOKEN.1).start().await;

    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel::<Result<_, tonic::Status>>();
    let body =
        Body::new(http_body_util::StreamBody::new(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))));
    let mut response = grpc_call(&sidecar, GET_STATE, &[TOKEN, ("key-bin", "AAE")], body).await;
    assert_eq!([&response.headers()["method"], &response.headers()["key-bin"]], [GET_STATE, "AAE"]);
    for part in ["one", "two"] {
        sender.send(Ok(hyper::body::Frame::data(Bytes::from(part)))).unwrap();
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), part);
    }
    drop(sender);
    assert_eq!(response.collect().await.unwrap().trailers().unwrap()["grpc-status"], "5");

    let binding = "/dapr.proto.runtime.v1.Dapr/InvokeBinding";
    for (method, headers, code) in [
        (GET_STATE, &[][..], "16"),
        (binding, &[TOKEN], "12"),
        (&format!("/{binding}"), &[TOKEN], "12"),
        (&binding.replace("/dapr", "/%64apr"), &[TOKEN], "12"),
        (&format!("/x/..{binding}"), &[TOKEN], "12"),
    ] {
        let response = grpc_call(&sidecar, method, headers, Body::empty()).await;
        assert_eq!(
            (response.headers().get("method"), response.headers()["grpc-status"].to_str().unwrap()),
            (None, code),
            "{method}"
        );
    }
}
