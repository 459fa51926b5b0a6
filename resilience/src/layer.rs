//! Tower adapters. They decide nothing themselves, and share state with the pipeline they are given.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use crate::classifier::{Failed, last_result};
use crate::{Classifier, Classify, Error, Failure, Pipeline};

type Answer<T, E> = Pin<Box<dyn Future<Output = Result<T, Error<E>>> + Send>>;

/// Guards a service with a pipeline or a single policy. Requests must be `Clone`, to be retried.
#[derive(Debug, Clone)]
pub struct PipelineLayer<C = ()>(Guard<C>);

/// Guards a service whose requests are not `Clone`, such as HTTP requests with a streaming body.
/// Each is sent at most once: a retry in the pipeline is left out.
#[derive(Debug, Clone)]
pub struct OnceLayer<C = ()>(Guard<C>);

/// The service that [`PipelineLayer`] makes.
#[derive(Debug, Clone)]
pub struct PipelineService<S, C = ()>(Guard<C>, S);

/// The service that [`OnceLayer`] makes.
#[derive(Debug, Clone)]
pub struct OnceService<S, C = ()>(Guard<C>, S);

#[derive(Debug, Clone)]
struct Guard<C> {
    pipeline: Pipeline,
    classifier: C,
}

impl PipelineLayer {
    /// A layer for a pipeline or a single policy. It takes every response for a success.
    pub fn new(policies: impl Into<Pipeline>) -> Self {
        Self(Guard {
            pipeline: policies.into(),
            classifier: (),
        })
    }

    /// Lets a [`Classifier`] say which responses are failures. The last one is still returned.
    pub fn classify<C>(self, classifier: C) -> PipelineLayer<C> {
        PipelineLayer(Guard {
            pipeline: self.0.pipeline,
            classifier,
        })
    }
}

impl OnceLayer {
    /// A layer for a pipeline or a single policy. It takes every response for a success.
    pub fn new(policies: impl Into<Pipeline>) -> Self {
        Self(Guard {
            pipeline: policies.into().without_retry(),
            classifier: (),
        })
    }

    /// Lets a [`Classifier`] say which responses are failures. They are still returned.
    pub fn classify<C>(self, classifier: C) -> OnceLayer<C> {
        OnceLayer(Guard {
            pipeline: self.0.pipeline,
            classifier,
        })
    }
}

impl<S, C: Clone> Layer<S> for PipelineLayer<C> {
    type Service = PipelineService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        PipelineService(self.0.clone(), inner)
    }
}

impl<S, C: Clone> Layer<S> for OnceLayer<C> {
    type Service = OnceService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        OnceService(self.0.clone(), inner)
    }
}

impl<S, C, R> Service<R> for PipelineService<S, C>
where
    R: Clone + Send + 'static,
    S: Service<R, Response: Send, Error: Classify + Send, Future: Send> + Clone + Send + 'static,
    C: Classifier<R, S::Response> + Clone + Send + Sync + 'static,
{
    type Response = S::Response;
    type Error = Error<S::Error>;
    type Future = Answer<S::Response, S::Error>;

    /// The inner service's readiness is awaited inside the policies, so that they bound it too.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let Self(guard, inner) = self.clone();
        Box::pin(async move {
            let guard = &guard;
            let may_repeat = guard.classifier.is_safe_to_repeat(&request);
            let attempt = move || guard.send(inner.clone(), request.clone());
            last_result(
                guard
                    .pipeline
                    .call()
                    .safe_to_repeat(may_repeat)
                    .run(attempt)
                    .await,
            )
        })
    }
}

impl<S, C, R> Service<R> for OnceService<S, C>
where
    R: Send + 'static,
    S: Service<R, Response: Send, Error: Classify + Send, Future: Send> + Clone + Send + 'static,
    C: Classifier<R, S::Response> + Clone + Send + Sync + 'static,
{
    type Response = S::Response;
    type Error = Error<S::Error>;
    type Future = Answer<S::Response, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let Self(guard, inner) = self.clone();
        Box::pin(async move {
            let mut only = Some(guard.send(inner, request));
            let attempt = move || match only.take() {
                Some(call) => call,
                None => unreachable!("a pipeline without a retry makes one attempt"),
            };
            last_result(guard.pipeline.run(attempt).await)
        })
    }
}

impl<C> Guard<C> {
    async fn send<S, R>(
        &self,
        mut service: S,
        request: R,
    ) -> Result<S::Response, Failed<S::Response, S::Error>>
    where
        S: Service<R, Error: Classify>,
        C: Classifier<R, S::Response>,
    {
        let answer = async move {
            poll_fn(|context| service.poll_ready(context)).await?;
            service.call(request).await
        };
        let as_it_is = |error: &S::Error| {
            Failure::new(error.kind(), error.to_string()).with_retry_after(error.retry_after())
        };
        self.pipeline
            .judge(answer.await, &self.classifier, as_it_is)
    }
}
