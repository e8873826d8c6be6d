//! Sends the AWS SDK's requests through Legate's own HTTP client, so that the same proxy and trust policy
//! applies.

use std::fmt;
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use legate_dial::ServiceClient;

use crate::timeout::OPERATION_TIMEOUT;

pub(super) fn client(http: ServiceClient) -> SharedHttpClient {
    http_client_fn(move |settings, _| {
        // The SDK sets a short timeout for the instance metadata service, because most machines have no such
        // service.
        let sdk_timeout =
            settings.connect_timeout().zip(settings.read_timeout()).map(|(connect, read)| connect + read);
        SharedHttpConnector::new(Connector(http.clone(), sdk_timeout.unwrap_or(OPERATION_TIMEOUT)))
    })
}

struct Connector(ServiceClient, Duration);

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (http, timeout) = (self.0.clone(), self.1);
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
            let response =
                http.send(request, timeout).await.map_err(|error| ConnectorError::io(error.into()))?;
            HttpResponse::try_from(response.map(SdkBody::from))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
