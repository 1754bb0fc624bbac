import time, resource
from support.pbg import *
def test_probe(pbg, graph, tmp_path):
    def cpu(): r=resource.getrusage(resource.RUSAGE_CHILDREN); return r.ru_utime+r.ru_stime
    for n, each in ((2,None),(2,-1),(2,0)):
            t=time.time(); u=cpu(); c=pbg.settings["checkpoint_path"]+f"/{each}"
            if each is None: pbg.run("train",checkpoint_path=c,num_epochs=n)
            else:
                for r in pbg.start_ranks(checkpoint_path=c,num_epochs=n,num_partition_servers=each): r.wait(400); r.ends()
            t1=time.time(); u1=cpu()
            print(n,each,mrr_of(pbg.start("eval",checkpoint_path=c,**graph.hdfs.test)),t1-t,u1-u,time.time()-t1,flush=True)
