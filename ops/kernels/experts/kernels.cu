// The halves of dispatch and combine, for every type.
#include "experts/combine.h"
#include "experts/dispatch_receive.h"
#include "experts/dispatch_send.h"

using namespace symheap::experts;

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    symheap_dispatch_send(const Call call, const Job job, const Tokens tokens) {
    __shared__ DispatchSend::Shared shared;
    const Exchange exchange(call, job);
    DispatchSend(exchange, tokens, shared).run();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_dispatch_receive(const Call call, const Job job, const Batches batches) {
    __shared__ DispatchReceive::Shared shared;
    const Exchange exchange(call, job);
    DispatchReceive(exchange, batches, shared).run();
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    symheap_combine_send(const Call call, const Job job, const Results results) {
    send_results(Exchange(call, job), results);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    symheap_combine_receive(const Call call, const Job job, const Sums sums) {
    sum_results(Exchange(call, job), sums);
}
