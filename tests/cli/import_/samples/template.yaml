AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Parameters:
  Stage: {Type: String, Default: prod}
  Hour: {Type: Number, Default: 3}
Mappings:
  Rates:
    prod: {Poll: rate(5 minutes)}
    test: {Poll: rate(1 day)}
Conditions:
  IsProd: !Equals [!Ref Stage, prod]
Globals:
  Function:
    Timeout: 50
Resources:
  Sweep:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub "sweep-${Stage}"
      AutoPublishAlias: live
      Events:
        Nightly:
          Type: Schedule
          Properties:
            Schedule: !Sub "cron(0 ${Hour} * * ? *)"
            Enabled: !If [IsProd, true, false]
            Input: '{"deep": true}'
        Morning:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: cron(0 9 ? * MON *)
            ScheduleExpressionTimezone: Europe/Oslo
        Upload:
          Type: S3
  Work:
    Type: AWS::SQS::Queue
  Poll:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: !FindInMap [Rates, !Ref Stage, Poll]
      Targets:
        - Id: work
          Arn: !GetAtt Work.Arn
  Invoices:
    Type: AWS::Scheduler::Schedule
    Condition: IsProd
    Properties:
      Name: !Join ["-", [invoices, !Ref Stage]]
      ScheduleExpression: cron(0 6 1 * ? *)
      FlexibleTimeWindow: {Mode: FLEXIBLE, MaximumWindowInMinutes: 15}
      Target:
        Arn: !Sub "arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:invoices"
        RoleArn: !GetAtt Role.Arn
