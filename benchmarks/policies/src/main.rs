//! What a guarded call costs, beside the peers: `cargo run --release` in this folder.

use std::alloc::System;
use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use failsafe::CircuitBreaker as _;
use gmap_resilience::Registry;
use stats_alloc::{Region, StatsAlloc};
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;

const ROUND: Duration = Duration::from_millis(60);
const ROUNDS: usize = 11;
const YAML: &str = "
resilience4j:
  circuitbreaker: { circuitBreakerAspectOrder: 1, instances.bench.slidingWindowSize: 100 }
  retry.instances.bench.maxAttempts: 3
  timelimiter.instances.bench.timeoutDuration: 1s
  bulkhead.instances.bench.maxConcurrentCalls: 25
";

/// Counting slows every allocation, so it has a run of its own: `--features count-allocations`.
#[cfg_attr(feature = "count-allocations", global_allocator)]
static ALLOCATOR: StatsAlloc<System> = StatsAlloc::system();

/// A name, and a function that makes so many calls.
type Case = (&'static str, Box<dyn Fn(u32) + Sync>);

fn repeated<T>(name: &'static str, call: impl Fn() -> T + Sync + 'static) -> Case {
    (
        name,
        Box::new(move |count| (0..count).for_each(|_| drop(black_box(call())))),
    )
}

fn repeated_async(name: &'static str, calls: impl AsyncFn(u32) + Sync + 'static) -> Case {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap()
    };
    (
        name,
        Box::new(move |count| runtime().block_on(calls(count))),
    )
}

fn registry(keeps_events: bool) -> Registry {
    let registry = Registry::from_yaml(YAML).unwrap();
    if keeps_events {
        registry.keep_events();
    }
    registry
}

fn our_breaker(name: &'static str, keeps_events: bool) -> Case {
    let breaker = registry(keeps_events).circuit_breaker("bench");
    repeated(name, move || breaker.try_acquire().unwrap().success())
}

fn our_stack(name: &'static str, keeps_events: bool) -> Case {
    let pipeline = registry(keeps_events).pipeline("bench").unwrap();
    assert_eq!(
        pipeline.to_string(),
        "circuit breaker(retry(time limiter(bulkhead(call))))"
    );
    repeated_async(name, async move |count| {
        for call in 0..count {
            black_box(
                pipeline
                    .run(|| std::future::ready(Ok::<_, String>(call)))
                    .await
                    .unwrap(),
            );
        }
    })
}

fn tower_service(
    name: &'static str,
    service: impl Service<u32, Error: std::fmt::Debug> + Clone + Sync + 'static,
) -> Case {
    repeated_async(name, async move |count| {
        let mut service = service.clone();
        for call in 0..count {
            black_box(service.ready().await.unwrap().call(call).await.unwrap());
        }
    })
}

fn cases() -> Vec<Case> {
    let (recloser, failsafe) = (
        recloser::Recloser::default(),
        failsafe::Config::new().build(),
    );
    let ready = service_fn(|call: u32| std::future::ready(Ok::<_, String>(call)));
    let breaker = || {
        CircuitBreakerLayer::builder()
            .sliding_window_size(100)
            .slow_call_duration_threshold(Duration::from_secs(60))
            .build()
            .unwrap()
    };
    let stack = ServiceBuilder::new()
        .layer(breaker())
        .layer(RetryLayer::builder().max_attempts(3).build())
        .layer(
            TimeLimiterLayer::builder()
                .timeout_duration(Duration::from_secs(1))
                .build(),
        )
        .layer(
            BulkheadLayer::builder()
                .max_concurrent_calls(25)
                .reject_when_full()
                .build()
                .unwrap(),
        );
    vec![
        repeated("two clock reads", || Instant::now().elapsed()),
        our_breaker("breaker: gmap", false),
        our_breaker("breaker: gmap, with event buffer", true),
        repeated("breaker: recloser", move || {
            recloser.call(|| Ok::<_, ()>(1)).unwrap()
        }),
        repeated("breaker: failsafe", move || {
            failsafe.call(|| Ok::<_, ()>(1)).unwrap()
        }),
        tower_service(
            "breaker: tower-resilience",
            ServiceBuilder::new().layer(breaker()).service(ready),
        ),
        our_stack("stack: gmap", false),
        our_stack("stack: gmap, with event buffers", true),
        tower_service("stack: tower-resilience", stack.service(ready)),
    ]
}

/// Nanoseconds for one call on each of `threads` threads that share the policies.
fn time(case: &Case, threads: usize) -> f64 {
    let estimate = time_of(case, threads, 2000);
    time_of(case, threads, (ROUND.as_nanos() as f64 / estimate) as u32)
}

fn time_of((_, calls): &Case, threads: usize, count: u32) -> f64 {
    let start = Barrier::new(threads);
    let timed = || {
        start.wait();
        let began = Instant::now();
        calls(count);
        began.elapsed().as_nanos() as f64 / f64::from(count)
    };
    std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(timed)).collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum::<f64>()
            / threads as f64
    })
}

fn main() {
    let cases = cases();
    if cfg!(feature = "count-allocations") {
        println!("| Case | Allocations per call |\n|---|--:|");
        for (name, calls) in &cases {
            calls(100_000);
            let region = Region::new(&ALLOCATOR);
            calls(100_000);
            println!(
                "| {name} | {:.2} |",
                region.change().allocations as f64 / 100_000.0
            );
        }
        return;
    }
    // The cases take turns, so that a busy moment on the machine does not fall on one of them.
    let rounds: Vec<Vec<_>> = (0..ROUNDS)
        .map(|_| {
            cases
                .iter()
                .map(|case| [time(case, 1), time(case, 2)])
                .collect()
        })
        .collect();
    let median = |case: usize, column: usize| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[case][column]).collect();
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    };
    println!("| Case | One thread, ns | Two threads, ns |\n|---|--:|--:|");
    for (at, (name, _)) in cases.iter().enumerate() {
        println!("| {name} | {:.0} | {:.0} |", median(at, 0), median(at, 1));
    }
    let alone = |name| median(cases.iter().position(|case| case.0 == name).unwrap(), 0);
    println!(
        "\nbreaker / two clock reads: {:.2}",
        alone("breaker: gmap") / alone("two clock reads")
    );
    println!(
        "stack / tower-resilience: {:.2}",
        alone("stack: gmap") / alone("stack: tower-resilience")
    );
}
