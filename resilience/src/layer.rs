//! Tower adapters. They decide nothing themselves, and share state with the pipeline they are given.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use crate::{Classify, Error, Pipeline};

type Answer<T, E> = Pin<Box<dyn Future<Output = Result<T, Error<E>>> + Send>>;

/// Guards a service with a pipeline or a single policy. Requests must be `Clone`, to be retried.
#[derive(Debug, Clone)]
pub struct PipelineLayer(Pipeline);

/// Guards a service whose requests are not `Clone`, such as HTTP requests with a streaming body.
/// Each is sent at most once: a retry in the pipeline is left out.
#[derive(Debug, Clone)]
pub struct OnceLayer(Pipeline);

/// The service that [`PipelineLayer`] makes.
#[derive(Debug, Clone)]
pub struct PipelineService<S>(Pipeline, S);

/// The service that [`OnceLayer`] makes.
#[derive(Debug, Clone)]
pub struct OnceService<S>(Pipeline, S);

impl PipelineLayer {
    /// A layer for a pipeline or a single policy.
    pub fn new(policies: impl Into<Pipeline>) -> Self {
        Self(policies.into())
    }
}

impl OnceLayer {
    /// A layer for a pipeline or a single policy.
    pub fn new(policies: impl Into<Pipeline>) -> Self {
        Self(policies.into().without_retry())
    }
}

impl<S> Layer<S> for PipelineLayer {
    type Service = PipelineService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        PipelineService(self.0.clone(), inner)
    }
}

impl<S> Layer<S> for OnceLayer {
    type Service = OnceService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        OnceService(self.0.clone(), inner)
    }
}

impl<S, R> Service<R> for PipelineService<S>
where
    R: Clone + Send + 'static,
    S: Service<R, Response: Send, Error: Classify + Send, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = Error<S::Error>;
    type Future = Answer<S::Response, S::Error>;

    /// The inner service's readiness is awaited inside the policies, so that they bound it too.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let Self(pipeline, inner) = self.clone();
        Box::pin(async move {
            pipeline
                .run(move || send(inner.clone(), request.clone()))
                .await
        })
    }
}

impl<S, R> Service<R> for OnceService<S>
where
    R: Send + 'static,
    S: Service<R, Response: Send, Error: Classify + Send, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = Error<S::Error>;
    type Future = Answer<S::Response, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let Self(pipeline, inner) = self.clone();
        let mut only = Some(send(inner, request));
        let attempt = move || {
            let call = only.take();
            async move {
                match call {
                    Some(call) => call.await,
                    None => unreachable!("a pipeline without a retry makes one attempt"),
                }
            }
        };
        Box::pin(async move { pipeline.run(attempt).await })
    }
}

async fn send<S: Service<R>, R>(mut service: S, request: R) -> Result<S::Response, S::Error> {
    poll_fn(|context| service.poll_ready(context)).await?;
    service.call(request).await
}
