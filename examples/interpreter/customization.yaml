apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata:
  name: workerpool
spec:
  target: {apiVersion: example.io/v1, kind: WorkerPool}
  customizations:
    replicaResource:
      luaScript: |
        function GetReplicas(pool)
          return pool.spec.workers, {resourceRequest = {cpu = pool.spec.cpu}}
        end
    replicaRevision:
      luaScript: |
        function ReviseReplica(pool, share)
          pool.spec.workers = share
          return pool
        end
    retention:
      luaScript: |
        function Retain(desired, observed)
          desired.spec.paused = observed.spec.paused
          return desired
        end
    statusReflection:
      luaScript: |
        function ReflectStatus(pool)
          return {readyWorkers = (pool.status or {}).readyWorkers or 0}
        end
    statusAggregation:
      luaScript: |
        function AggregateStatus(pool, items)
          local ready = 0
          for _, item in ipairs(items or {}) do
            ready = ready + ((item.status or {}).readyWorkers or 0)
          end
          pool.status = {readyWorkers = ready}
          return pool
        end
    healthInterpretation:
      luaScript: |
        function InterpretHealth(pool)
          return ((pool.status or {}).readyWorkers or 0) >= pool.spec.workers
        end
    dependencyInterpretation:
      luaScript: |
        function GetDependencies(pool)
          return {
            {apiVersion = "v1", kind = "ConfigMap", namespace = pool.metadata.namespace, name = pool.spec.configMap},
          }
        end
